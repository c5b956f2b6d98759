/* Everything that reads or writes a field of one of DPDK's structs, whose layouts change between
 * releases. Functions that return int return 0 or a negated errno. */

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

/* A multiple of 8, because ice's vector paths round the count down to one. */
#define SHIM_BURST 64

/* Buffers, with the place and the length of each one's data. */
struct shim_burst {
	struct rte_mbuf *mbufs[SHIM_BURST];
	uint8_t *data[SHIM_BURST];
	uint16_t lens[SHIM_BURST];
};

struct shim_drops {
	uint64_t missed;
	uint64_t damaged;
	uint64_t unsent;
};

int shim_capture_log(void (*sink)(const char *text, size_t len));
int shim_freeze_interrupts(void);
int shim_configure(uint16_t port, uint16_t queues, uint16_t mtu);
int shim_set_up_queue(uint16_t port, uint16_t queue, uint16_t descriptors, struct rte_mempool *pool);
int shim_mac(uint16_t port, uint8_t *mac);
bool shim_link_is_up(uint16_t port);
int shim_read_drops(uint16_t port, struct shim_drops *drops);
int shim_steer_udp(uint16_t port, uint32_t ip, uint16_t udp_port, uint16_t queue);

static inline int shim_errno(void)
{
	return rte_errno;
}

/* Fills the whole burst with empty buffers, or none of it. */
static inline bool shim_allocate(struct rte_mempool *pool, struct shim_burst *burst)
{
	if (rte_pktmbuf_alloc_bulk(pool, burst->mbufs, SHIM_BURST) != 0)
		return false;
	for (unsigned i = 0; i < SHIM_BURST; i++)
		burst->data[i] = rte_pktmbuf_mtod(burst->mbufs[i], uint8_t *);
	return true;
}

/* Returns how many packets arrived. One that spans several buffers gets the length 0. */
static inline uint16_t shim_receive(uint16_t port, uint16_t queue, struct shim_burst *burst)
{
	uint16_t count = rte_eth_rx_burst(port, queue, burst->mbufs, SHIM_BURST);

	for (unsigned i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = burst->mbufs[i];

		burst->data[i] = rte_pktmbuf_mtod(mbuf, uint8_t *);
		burst->lens[i] = mbuf->nb_segs == 1 ? mbuf->data_len : 0;
		rte_prefetch0(burst->data[i]);
	}
	return count;
}

/* Offers the first `count` packets. Moves those that the device refused to the front (all but
 * their `data`), and returns their number. */
static inline uint16_t shim_transmit(uint16_t port, uint16_t queue, struct shim_burst *burst,
				     uint16_t count)
{
	for (unsigned i = 0; i < count; i++) {
		burst->mbufs[i]->data_len = burst->lens[i];
		burst->mbufs[i]->pkt_len = burst->lens[i];
	}

	uint16_t sent = rte_eth_tx_burst(port, queue, burst->mbufs, count);
	uint16_t left = count - sent;

	if (sent != 0 && left != 0) {
		memmove(burst->mbufs, burst->mbufs + sent, left * sizeof(burst->mbufs[0]));
		memmove(burst->lens, burst->lens + sent, left * sizeof(burst->lens[0]));
	}
	return left;
}
