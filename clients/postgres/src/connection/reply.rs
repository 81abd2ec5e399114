//! What the server sends, borrowed from the receive buffer.

use rowtide_model::Result;

use super::errors::violation;

pub enum Reply<'a> {
    /// Comes before the rows of each statement of a simple query.
    Columns(Vec<ColumnOrigin>),
    Row(Fields<'a>),
    /// One statement has ended.
    Complete,
    /// The query or the pipeline has ended.
    Ready,
    /// One message of a replication stream.
    CopyData(&'a [u8]),
}

/// Where a result's column comes from. `table` and `attnum` are 0 for an expression.
///
/// For a column of a domain, the server gives the type and the modifier of its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnOrigin {
    pub table: u32,
    pub attnum: i16,
    pub type_oid: u32,
    pub typmod: i32,
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*head)
}

pub(super) fn columns(mut body: &[u8]) -> Result<Vec<ColumnOrigin>> {
    let column = |body: &mut &[u8]| {
        *body = &body[memchr::memchr(0, body)? + 1..];
        let table = u32::from_be_bytes(take(body)?);
        let attnum = i16::from_be_bytes(take(body)?);
        let type_oid = u32::from_be_bytes(take(body)?);
        let _size = take::<2>(body)?;
        let typmod = i32::from_be_bytes(take(body)?);
        let _format = take::<2>(body)?;
        Some(ColumnOrigin {
            table,
            attnum,
            type_oid,
            typmod,
        })
    };
    take(&mut body)
        .and_then(|count| {
            (0..u16::from_be_bytes(count))
                .map(|_| column(&mut body))
                .collect()
        })
        .ok_or_else(|| violation("a row description is cut short"))
}

/// The text of each field of a row, or `None` for NULL.
#[derive(Clone)]
pub struct Fields<'a> {
    remaining: u16,
    bytes: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn new(mut bytes: &'a [u8]) -> Result<Self> {
        let count = take(&mut bytes).ok_or_else(|| violation("a row is cut short"))?;
        Ok(Self {
            remaining: u16::from_be_bytes(count),
            bytes,
        })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Option<&'a [u8]>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let field = take(&mut self.bytes).and_then(|length| match u32::from_be_bytes(length) {
            u32::MAX => Some(None),
            length => self.bytes.split_off(..length as usize).map(Some),
        });
        Some(field.ok_or_else(|| violation("a row is cut short")))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining.into(), Some(self.remaining.into()))
    }
}

impl ExactSizeIterator for Fields<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_differs_from_empty_and_a_short_row_is_an_error() {
        let row = b"\0\x03\xff\xff\xff\xff\0\0\0\0\0\0\0\x02ab";
        let read = |bytes| Fields::new(bytes)?.collect::<Result<Vec<_>>>();
        assert_eq!(read(row).unwrap(), [None, Some(&b""[..]), Some(b"ab")]);
        assert!((0..row.len()).all(|end| read(&row[..end]).is_err()));
    }

    #[test]
    fn a_short_description_is_an_error() {
        let body = b"\0\x01id\0\0\0\0\x09\0\x02\0\0\0\x17\0\x04\xff\xff\xff\xff\0\0";
        let origin = ColumnOrigin {
            table: 9,
            attnum: 2,
            type_oid: 23,
            typmod: -1,
        };
        assert_eq!(columns(body).unwrap(), [origin]);
        assert!((0..body.len()).all(|end| columns(&body[..end]).is_err()));
    }
}
