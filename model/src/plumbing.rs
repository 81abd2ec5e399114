//! The few helpers that many crates need.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

/// Locks state that is consistent after every statement, so a panic elsewhere cannot spoil it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Milliseconds since 1970.
pub fn now_ms() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// The place of an item that `is_it` accepts. Fields tend to be sought in their order, so it begins
/// at `next`, wraps around, and moves `next` past what it finds.
#[inline]
pub fn seek<T>(items: &[T], next: &mut usize, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    let mut places = (*next..items.len()).chain(0..*next);
    let place = places.find(|&place| is_it(&items[place]))?;
    *next = place + 1;
    Some(place)
}
