//! Which values a column can store without changing them.

use rowtide_model::{Schema, Type, Width};

#[derive(Clone, Debug, PartialEq)]
pub enum Holds {
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    Float32,
    Float64,
    /// Digits before and after the point. A negative `scale` rounds to tens, hundreds and so on.
    Decimal {
        whole: i32,
        scale: i32,
    },
    /// A number with any count of digits.
    Numeric,
    Text {
        chars: Option<u64>,
        bytes: Option<u64>,
    },
    Uuid,
    Json,
    Bytes {
        most: Option<u64>,
    },
    Date,
    /// `digits` counts those of a second's fraction.
    Time {
        digits: u32,
    },
    /// An instant is stored in it as UTC.
    Timestamp {
        digits: u32,
    },
    /// A wall-clock time is taken for UTC.
    Instant {
        digits: u32,
    },
    List(Box<Holds>),
    /// Some other type, which the database reads from text. `rounds` if it has a modifier that
    /// would round or cut a value without complaint.
    Other {
        rounds: bool,
    },
    /// The dialect is given each scalar as it is, and sees to it that nothing is lost.
    Any,
}

impl Holds {
    pub const TEXT: Self = Self::Text {
        chars: None,
        bytes: None,
    };

    /// A signed integer.
    pub fn int(bits: u32) -> Self {
        Self::Int {
            min: -(1 << (bits - 1)),
            max: (1 << (bits - 1)) - 1,
        }
    }

    /// The digits before and after the point, for an exact number.
    fn digits(&self) -> Option<(i32, i32)> {
        match *self {
            Self::Int { max, .. } => Some((max.ilog10() as i32 + 1, 0)),
            Self::Decimal { whole, scale } => Some((whole, scale)),
            Self::Numeric => Some((i32::MAX, i32::MAX)),
            _ => None,
        }
    }

    /// Whether it can store every value of `other`. Two other types may differ, so they do not.
    pub fn contains(&self, other: &Self) -> bool {
        let within = |outer: &Option<u64>, inner: &Option<u64>| {
            outer.unwrap_or(u64::MAX) >= inner.unwrap_or(u64::MAX)
        };
        match (self, other) {
            (Self::Other { .. }, _) => false,
            (Self::Any, _) => true,
            (
                Self::Text { chars, bytes },
                Self::Text {
                    chars: inner_chars,
                    bytes: inner_bytes,
                },
            ) => {
                let by_chars = inner_chars.map(|chars| 4 * chars);
                within(chars, &inner_chars.or(*inner_bytes))
                    && (within(bytes, inner_bytes) || within(bytes, &by_chars))
            }
            // No value that a database sends is longer than a gigabyte.
            (Self::Text { chars, bytes }, _) => [chars, bytes]
                .iter()
                .all(|most| within(most, &Some(1 << 30))),
            (
                Self::Int { min, max },
                Self::Int {
                    min: low,
                    max: high,
                },
            ) => min <= low && high <= max,
            (Self::Decimal { .. } | Self::Numeric, _) => self
                .digits()
                .zip(other.digits())
                .is_some_and(|(outer, inner)| outer.0 >= inner.0 && outer.1 >= inner.1),
            (Self::Float64, Self::Float32) => true,
            (Self::Float64, Self::Int { max, .. }) => *max < 1 << 53,
            (Self::Bytes { most }, Self::Bytes { most: inner }) => within(most, inner),
            (Self::Timestamp { .. } | Self::Instant { .. }, Self::Date) => true,
            (Self::Time { digits }, Self::Time { digits: inner })
            | (Self::Timestamp { digits }, Self::Timestamp { digits: inner })
            | (
                Self::Instant { digits },
                Self::Timestamp { digits: inner } | Self::Instant { digits: inner },
            ) => digits >= inner,
            (Self::List(outer), Self::List(inner)) => outer.contains(inner),
            _ => self == other,
        }
    }

    /// A type for the values of both, where neither contains the other.
    pub fn common(&self, other: &Self) -> Schema {
        let is_number = |holds: &Self| {
            holds.digits().is_some() || matches!(holds, Self::Float32 | Self::Float64)
        };
        Schema::optional(match (self, other) {
            (Self::Int { max, .. }, Self::Int { max: other, .. }) if *max.max(other) < 1 << 63 => {
                Type::Int(Width::W64)
            }
            _ if is_number(self) && is_number(other) => Type::Numeric,
            _ => Type::Text,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_contains_only_what_it_stores_whole() {
        let decimal = |whole, scale| Holds::Decimal { whole, scale };
        let varchar = |chars| Holds::Text {
            chars: Some(chars),
            bytes: None,
        };
        for (outer, inner) in [
            (Holds::int(64), Holds::int(32)),
            (decimal(19, 2), Holds::int(64)),
            (Holds::Numeric, decimal(10, 2)),
            (Holds::Float64, Holds::int(32)),
            (varchar(20), varchar(10)),
            (Holds::TEXT, Holds::Uuid),
            (Holds::Instant { digits: 6 }, Holds::Timestamp { digits: 3 }),
        ] {
            assert!(
                outer.contains(&inner) && !inner.contains(&outer),
                "{outer:?}, {inner:?}"
            );
        }
        for (left, right, common) in [
            (decimal(10, 2), decimal(8, 4), Type::Numeric),
            (Holds::Float64, Holds::int(64), Type::Numeric),
            (Holds::Uuid, Holds::int(32), Type::Text),
            (
                Holds::Other { rounds: false },
                Holds::Other { rounds: false },
                Type::Text,
            ),
        ] {
            assert!(
                !left.contains(&right) && !right.contains(&left),
                "{left:?}, {right:?}"
            );
            assert_eq!(left.common(&right).ty, common);
        }
    }
}
