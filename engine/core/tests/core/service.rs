//! The optional abilities, as a replica reaches them.

use chelate_core::{
    Context, Output, RestoreError, Service, Slot, StateMachine, Time, Transactional,
};

/// Each byte of a command is a key, and a prepared command holds its keys.
#[derive(Default)]
struct Locks(Vec<u8>);

impl StateMachine for Locks {
    fn apply(&mut self, command: &[u8], _: Context, _: &mut Output<'_>) {
        self.abort(command);
    }

    fn snapshot(&self, out: &mut Output<'_>) {
        out.put(&self.0);
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), RestoreError> {
        self.0 = snapshot.into();
        Ok(())
    }

    fn transactional(&mut self) -> Option<&mut dyn Transactional> {
        Some(self)
    }
}

impl Transactional for Locks {
    fn keys(&self, command: &[u8], visit: &mut dyn FnMut(&[u8])) {
        command.chunks(1).for_each(visit);
    }

    fn prepare(&mut self, command: &[u8], _: Context) -> bool {
        let is_free = command.iter().all(|key| !self.0.contains(key));
        self.0.extend(command.iter().filter(|_| is_free));
        is_free
    }

    fn abort(&mut self, command: &[u8]) {
        self.0.retain(|key| !command.contains(key));
    }
}

#[test]
fn the_transactional_ability_is_reached_through_a_service() {
    let context = Context { slot: Slot(1), time: Time(0) };
    let mut service = Service::committed(Locks::default());
    assert!(!service.speculates() && service.machine().stepped().is_none());

    let locks = service.machine().transactional().unwrap();
    let mut keys = Vec::new();
    locks.keys(b"ab", &mut |key| keys.push(key.to_vec()));
    assert_eq!(keys, [b"a", b"b"]);
    assert!(locks.prepare(b"ab", context) && !locks.prepare(b"bc", context));
    locks.abort(b"ab");
    assert!(locks.prepare(b"bc", context));

    service.run(b"bc", context, true, &mut Output::new(&mut Vec::new()));
    assert!(service.machine().transactional().unwrap().prepare(b"b", context));
}
