//! The GTID events, one of which opens every transaction, also where GTIDs are off.

use rowtide_model::Result;

use super::{Event, code};
use crate::input::Input;
use crate::{Gtid, damaged};

#[derive(Default)]
pub(crate) struct Opening {
    pub gtid: Option<Gtid>,
    /// 0 if the event does not say.
    pub committed_us: u64,
    /// Whether the event stands for BEGIN too.
    pub begins: bool,
    /// The start or the failure of an ALTER that MariaDB logs in two phases.
    pub is_void: bool,
}

impl Opening {
    pub fn read(event: &Event) -> Result<Self> {
        match event.header.code {
            code::MARIADB_GTID => Self::mariadb(event.input(), event.header.server_id),
            code::TAGGED_GTID => Self::tagged(event.input()),
            code => Self::mysql(event.input(), code == code::GTID),
        }
    }

    fn mysql(mut input: Input, is_named: bool) -> Result<Self> {
        const ORIGINAL_FOLLOWS: u64 = 1 << 55;
        input.byte()?;
        let uuid = (input.take(16)?.iter()).fold(0, |uuid, &byte| uuid << 8 | u128::from(byte));
        let number = input.number(8)?;
        // Before the times, which came with 8.0, stands the clock for parallel replicas.
        let mut committed_us = match input.0.len() > 17 {
            true => input.take(17).and_then(|_| input.number(7))?,
            false => 0,
        };
        if committed_us & ORIGINAL_FOLLOWS != 0 {
            committed_us = input.number(7)?;
        }
        Ok(Self {
            gtid: is_named.then(|| named(uuid, b"", number)).transpose()?,
            committed_us,
            ..Self::default()
        })
    }

    /// After the format's version, the size and the last field that a reader must know come
    /// numbered fields in order. Those up to the immediate commit time are always there.
    fn tagged(mut input: Input) -> Result<Self> {
        fn field<'i, 'a>(input: &'i mut Input<'a>, number: u64) -> Result<&'i mut Input<'a>> {
            match input.varying()? == number {
                true => Ok(input),
                false => Err(damaged("a tagged GTID lacks a field")),
            }
        }
        let input = &mut input;
        for _ in 0..3 {
            input.varying()?;
        }
        field(input, 0)?.varying()?;
        field(input, 1)?;
        let mut uuid = 0;
        for _ in 0..16 {
            uuid = uuid << 8 | u128::from(input.varying()? as u8);
        }
        // Its lowest bit is the sign.
        let number = field(input, 2)?.varying()? >> 1;
        let length = field(input, 3)?.varying()?;
        let tag = input.take(length as usize)?;
        field(input, 4)?.varying()?;
        field(input, 5)?.varying()?;
        let mut committed_us = field(input, 6)?.varying()?;
        if input.varying()? == 7 {
            committed_us = input.varying()?;
        }
        Ok(Self {
            gtid: Some(named(uuid, tag, number)?),
            committed_us,
            ..Self::default()
        })
    }

    fn mariadb(mut input: Input, server: u32) -> Result<Self> {
        const STANDALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const HAS_XID: u8 = 64 | 128;
        const START_OR_ROLLBACK_ALTER: u8 = 2 | 8;
        let (sequence, domain, flags) = (input.number(8)?, input.number(4)?, input.byte()?);
        if flags & HAS_COMMIT_ID != 0 {
            input.take(8)?;
        }
        if flags & HAS_XID != 0 {
            input.take(4)?;
            let length = usize::from(input.byte()?) + usize::from(input.byte()?);
            input.take(length)?;
        }
        let more_flags = input.0.first().unwrap_or(&0);
        Ok(Self {
            gtid: Some(Gtid::mariadb(domain as u32, server, sequence)),
            committed_us: 0,
            begins: flags & STANDALONE == 0,
            is_void: more_flags & START_OR_ROLLBACK_ALTER != 0,
        })
    }
}

fn named(uuid: u128, tag: &[u8], number: u64) -> Result<Gtid> {
    Gtid::mysql(uuid, tag, number).ok_or_else(|| damaged("a GTID is malformed"))
}
