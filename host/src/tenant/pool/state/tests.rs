use super::Action::{Start, Wake};
use super::*;
use crate::property;
use proptest::prelude::*;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const RETIRE: WhenIdle = WhenIdle::Retire { minimum_pause: None };

/// An instance's waker is its index.
type State = PoolState<u32>;

fn queued(queued_requests: usize) -> Conditions {
    Conditions { queued_requests, ..Conditions::default() }
}

fn actions(state: &mut State, conditions: Conditions) -> Vec<Action<u32>> {
    std::iter::from_fn(|| state.next_action(conditions)).collect()
}

/// A pool with its minimum in force, and its maximum of instances idle since `now`.
fn idle_pool(min: usize, max: usize, now: Instant) -> State {
    let mut state = State::new(min..=max, IDLE_TIMEOUT);
    state.resume_minimum(now);
    for action in actions(&mut state, queued(max)) {
        let Start { index, .. } = action else { panic!("{action:?}") };
        assert_eq!(state.on_no_request(index, &index, Some(now), now), WhenIdle::Wait);
    }
    state
}

#[test]
fn one_instance_starts_for_each_request_up_to_the_maximum() {
    let state = &mut State::new(0..=2, IDLE_TIMEOUT);
    assert_eq!(actions(state, queued(0)), []);
    assert_eq!(actions(state, queued(1)), [Start { index: 0, is_cold: true }]);
    assert_eq!(actions(state, queued(1)), []);
    assert_eq!(actions(state, queued(9)), [Start { index: 1, is_cold: false }]);
}

#[test]
fn the_lowest_ready_instance_is_woken_and_keeps_its_claim_through_a_brief_delay() {
    let state = &mut idle_pool(0, 3, Instant::now());
    assert_eq!(actions(state, queued(1)), [Wake(0)]);
    state.on_brief_delay(0);
    assert_eq!(actions(state, queued(1)), []);
    state.on_busy(0);
    assert_eq!(actions(state, queued(1)), [Wake(1)]);
}

#[test]
fn idle_instances_retire_down_to_the_minimum_until_the_pool_is_closed() {
    let now = Instant::now();
    let later = now + IDLE_TIMEOUT;
    let state = &mut idle_pool(1, 2, now);
    assert_eq!(state.on_no_request(1, &1, Some(now), later), RETIRE);
    assert_eq!(state.on_no_request(0, &0, Some(now), later), WhenIdle::Wait);
    state.close();
    assert_eq!(actions(state, queued(0)), [Wake(0)]);
    assert_eq!(state.on_no_request(0, &0, Some(now), later), RETIRE);
    assert_eq!(actions(state, queued(0)), []);
    assert!(matches!(actions(state, queued(1))[..], [Start { index: 0, .. }]), "a late request is still served");
}

#[test]
fn an_instance_that_awaits_a_slow_client_is_replaced_unless_memory_is_low() {
    let now = Instant::now();
    let state = &mut idle_pool(0, 1, now);
    state.on_busy(0);
    state.on_slow_client(0);
    assert_eq!(actions(state, Conditions { is_memory_low: true, ..queued(1) }), []);
    assert!(!state.is_replaced(0));
    assert_eq!(actions(state, queued(1)), [Start { index: 1, is_cold: false }]);
    assert_eq!(state.on_no_request(0, &0, Some(now), now), RETIRE);
}

#[test]
fn an_eviction_suspends_the_minimum() {
    let now = Instant::now();
    let state = &mut idle_pool(2, 2, now);
    assert_eq!(state.evictable(1), [(now, 1)]);
    assert_eq!(state.evict(1), Some(1));
    assert_eq!(state.evictable(1), []);
    assert_eq!(state.on_no_request(1, &1, Some(now), now), WhenIdle::Retire { minimum_pause: Some(Duration::ZERO) });
    assert_eq!(actions(state, queued(0)), []);
    state.resume_minimum(now);
    assert_eq!(actions(state, queued(0)), [Start { index: 1, is_cold: false }]);
}

#[test]
fn a_broken_pool_refuses_requests_and_backs_off_for_twice_as_long_each_time() {
    let state = &mut State::new(0..=2, IDLE_TIMEOUT);
    for millis in [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000] {
        assert_eq!(actions(state, queued(2)).len(), 2);
        let [first, second] = [0, 1].map(|index| {
            assert_eq!(state.unavailability(queued(2)), None);
            state.on_exit();
            state.on_failed_start(index, StartFailure::Broken, 2, Instant::now())
        });
        assert_eq!((first.retry_in.as_millis(), first.begins_back_off, second.begins_back_off), (millis, true, false));
        assert_eq!(actions(state, queued(2)), []);
        assert_eq!(state.unavailability(queued(2)), Some(Unavailable::CannotStart));
        state.end_back_off();
    }
    assert!(state.is_broken());
    state.on_started();
    assert!(!state.is_broken());
}

#[test]
fn a_pool_with_no_room_keeps_its_requests_and_asks_for_room() {
    let state = &mut State::new(0..=1, IDLE_TIMEOUT);
    actions(state, queued(1));
    assert!(state.on_failed_start(0, StartFailure::NoRoom, 1, Instant::now()).is_starved);
    assert!(!state.is_broken() && state.unavailability(queued(1)).is_none());
}

/// Plays random events against a pool, as its driver and its instances would.
#[test]
fn no_request_is_left_without_an_instance_and_no_limit_is_exceeded() {
    let steps = prop::collection::vec((0..20, any::<prop::sample::Index>(), any::<bool>()), 0..150);
    property::check((0..3usize, 1..4usize, steps), |(min, max, steps)| {
        let max = max.max(min);
        let mut now = Instant::now();
        let mut state = State::new(min..=max, IDLE_TIMEOUT);
        let mut conditions = Conditions::default();
        let mut draining = 0;
        for (event, pick, flag) in steps {
            now += Duration::from_secs(1);
            let indices = Vec::from_iter(state.slots.keys().copied());
            match (event, (!indices.is_empty()).then(|| *pick.get(&indices))) {
                (0..=4, Some(index)) if conditions.queued_requests > 0 && !state.is_replaced(index) => {
                    conditions.queued_requests -= 1;
                    state.on_busy(index);
                }
                (0..=4, Some(index)) => {
                    let idle_since = if flag { now - IDLE_TIMEOUT } else { now };
                    draining +=
                        usize::from(state.on_no_request(index, &index, Some(idle_since), now) != WhenIdle::Wait);
                }
                (5 | 6, Some(index)) => state.on_slow_client(index),
                (7, Some(index)) => state.on_brief_delay(index),
                (8, Some(index)) => prop_assert!(state.evict(index).is_none_or(|waker| waker == index)),
                (9, Some(index)) => {
                    state.on_leave(index);
                    draining += 1;
                }
                (10, Some(index)) if matches!(state.slots[&index], Slot::Starting) => {
                    let failure = if flag { StartFailure::NoRoom } else { StartFailure::Broken };
                    state.on_failed_start(index, failure, conditions.queued_requests, now);
                    draining += 1;
                }
                (11, _) if draining > 0 => {
                    draining -= 1;
                    prop_assert_eq!(state.on_exit(), draining == 0 && indices.is_empty());
                }
                (12, _) => state.end_back_off(),
                (13, _) => state.resume_minimum(now),
                (14, _) => conditions.is_memory_low = flag,
                (15, _) if flag && pick.index(8) == 0 => state.close(),
                _ => conditions.queued_requests += 1,
            }

            let is_backing_off = state.back_off.is_some();
            let has_started = actions(&mut state, conditions).iter().any(|action| matches!(action, Start { .. }));
            let counts = state.counts();
            let workers = if conditions.is_memory_low { state.slots.len() } else { state.workers() };
            let is_full = workers >= max || state.instances == max * MAX_INSTANCES_PER_WORKER;
            let least = if state.minimum.is_in_force() && !state.is_closed { min } else { 0 };
            let claims = counts.woken + counts.starting;

            prop_assert_eq!(state.instances, state.slots.len() + draining);
            prop_assert!(state.workers() <= max && state.instances <= max * MAX_INSTANCES_PER_WORKER);
            prop_assert!(counts.ready == 0 || conditions.queued_requests <= counts.woken && !state.is_closed);
            prop_assert!(is_full || is_backing_off || claims >= conditions.queued_requests && workers >= least);
            prop_assert!(!has_started || !is_backing_off && (claims <= conditions.queued_requests || workers <= least));
        }
        Ok(())
    });
}
