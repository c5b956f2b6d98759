/* The calls that are off the data path. */

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#include "shim.h"

#include <rte_alarm.h>
#include <rte_flow.h>
#include <rte_log.h>

static void (*log_sink)(const char *text, size_t len);

static ssize_t write_log(void *cookie __rte_unused, const char *text, size_t len)
{
	log_sink(text, len);
	return len;
}

/* Sends DPDK's log to `sink` instead of standard error and syslog. */
int shim_capture_log(void (*sink)(const char *text, size_t len))
{
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_log });

	if (stream == NULL)
		return -errno;
	log_sink = sink;
	return rte_openlog_stream(stream);
}

static sem_t frozen;

static void freeze(void *unused __rte_unused)
{
	sem_post(&frozen);
	for (;;)
		pause();
}

/* Alarms run on the interrupt thread, so one that never returns holds it between two handlers. */
int shim_freeze_interrupts(void)
{
	sem_init(&frozen, 0, 0);

	int status = rte_eal_alarm_set(1, freeze, NULL);

	if (status != 0)
		return status;
	while (sem_wait(&frozen) != 0)
		;
	return 0;
}

/* An `mtu` of 0 keeps the driver's default. No receive offload and no multi-segment transmit is
 * asked for, which leaves the vector paths on. */
int shim_configure(uint16_t port, uint16_t queues, uint16_t mtu)
{
	struct rte_eth_dev_info info;
	struct rte_eth_conf conf = { .rxmode.mtu = mtu };
	int status = rte_eth_dev_info_get(port, &info);

	if (status != 0)
		return status;
	conf.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	return rte_eth_dev_configure(port, queues, queues, &conf);
}

int shim_set_up_queue(uint16_t port, uint16_t queue, uint16_t descriptors, struct rte_mempool *pool)
{
	uint16_t rx = descriptors, tx = descriptors;
	int socket = rte_eth_dev_socket_id(port);
	int status = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx);

	if (status == 0)
		status = rte_eth_rx_queue_setup(port, queue, rx, socket, NULL, pool);
	if (status == 0)
		status = rte_eth_tx_queue_setup(port, queue, tx, socket, NULL);
	return status;
}

int shim_mac(uint16_t port, uint8_t *mac)
{
	struct rte_ether_addr address;
	int status = rte_eth_macaddr_get(port, &address);

	if (status == 0)
		memcpy(mac, address.addr_bytes, RTE_ETHER_ADDR_LEN);
	return status;
}

bool shim_link_is_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

int shim_read_drops(uint16_t port, struct shim_drops *drops)
{
	struct rte_eth_stats stats;
	int status = rte_eth_stats_get(port, &stats);

	if (status == 0)
		*drops = (struct shim_drops){ stats.imissed, stats.ierrors, stats.oerrors };
	return status;
}

/* `ip` and `udp_port` are in host order. */
int shim_steer_udp(uint16_t port, uint32_t ip, uint16_t udp_port, uint16_t queue)
{
	struct rte_flow_attr attr = { .ingress = 1 };
	struct rte_flow_item_ipv4 ip_spec = { .hdr.dst_addr = rte_cpu_to_be_32(ip) };
	struct rte_flow_item_ipv4 ip_mask = { .hdr.dst_addr = UINT32_MAX };
	struct rte_flow_item_udp udp_spec = { .hdr.dst_port = rte_cpu_to_be_16(udp_port) };
	struct rte_flow_item_udp udp_mask = { .hdr.dst_port = UINT16_MAX };
	struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &ip_spec, .mask = &ip_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp_spec, .mask = &udp_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	struct rte_flow_action_queue target = { .index = queue };
	struct rte_flow_action actions[] = {
		{ .type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &target },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	struct rte_flow_error error = { 0 };

	if (rte_flow_create(port, &attr, pattern, actions, &error) != NULL)
		return 0;

	int cause = rte_errno != 0 ? rte_errno : EINVAL;

	if (error.message != NULL)
		rte_log(RTE_LOG_ERR, RTE_LOGTYPE_USER1, "rte_flow: %s\n", error.message);
	return -cause;
}
