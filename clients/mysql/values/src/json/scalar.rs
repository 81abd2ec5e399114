//! Strings, numbers and SQL values in a document, as the server prints them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Printer;
use crate::bytes::{little, take};
use crate::decimal::Packing;
use crate::fault::{Decoded, Fault, OrMalformed};
use crate::logged::code;
use crate::temporal::{Clock, unpack_moment};

/// The bytes that fill a line of the server's base64.
const LINE_BYTES: usize = 57;

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

impl Printer<'_> {
    fn format(&mut self, text: fmt::Arguments<'_>) {
        let text = bumpalo::format!(in self.out.bump(), "{}", text);
        self.put(text.as_bytes());
    }

    #[inline]
    pub(super) fn integer(&mut self, number: impl itoa::Integer) {
        self.put(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline]
    pub(super) fn string(&mut self, string: &[u8]) {
        self.out.push(b'"');
        // With no branch for each byte, this compiles to vector instructions.
        match (string.iter()).fold(false, |found, &byte| found | needs_escape(byte)) {
            true => self.escaped(string),
            false => self.put(string),
        }
        self.out.push(b'"');
    }

    fn escaped(&mut self, mut string: &[u8]) {
        while let Some(place) = string.iter().position(|&byte| needs_escape(byte)) {
            self.put(&string[..place]);
            match string[place] {
                0x08 => self.put(br"\b"),
                0x0c => self.put(br"\f"),
                b'\n' => self.put(br"\n"),
                b'\r' => self.put(br"\r"),
                b'\t' => self.put(br"\t"),
                byte @ (b'"' | b'\\') => self.put(&[b'\\', byte]),
                byte => {
                    let low = b"0123456789abcdef"[usize::from(byte & 15)];
                    self.put(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low]);
                }
            }
            string = &string[place + 1..];
        }
        self.put(string);
    }

    /// The fewest digits that give the number back. They stand plain unless that would take more
    /// than 14 zeros after the point, or make a whole number of more than 15 digits.
    pub(super) fn double(&mut self, number: f64) -> Decoded<()> {
        const ZEROS: &[u8] = b"00000000000000";
        if !number.is_finite() {
            return Err(Fault::Malformed);
        }
        if number.is_sign_negative() {
            self.out.push(b'-');
        }
        let mut buffer = [0; 32];
        let (digits, point) = shortest(number.abs(), &mut buffer);
        let places = point.unsigned_abs() as usize;
        let pieces: [&[u8]; 3] = match point {
            _ if digits.is_empty() => [b"0", b".", b"0"],
            -14..=0 => [b"0.", &ZEROS[..places], digits],
            1.. if places < digits.len() => [&digits[..places], b".", &digits[places..]],
            1..=15 => [digits, &ZEROS[..places - digits.len()], b".0"],
            _ => {
                let dot: &[u8] = if digits.len() > 1 { b"." } else { b"" };
                for piece in [&digits[..1], dot, &digits[1..], b"e"] {
                    self.put(piece);
                }
                self.integer(point - 1);
                return Ok(());
            }
        };
        pieces.iter().for_each(|piece| self.put(piece));
        Ok(())
    }

    /// A value of the SQL type `ty`.
    pub(super) fn opaque(&mut self, ty: u8, mut bytes: &[u8]) -> Decoded<()> {
        match ty {
            code::DECIMAL => {
                let head = take(&mut bytes, 2)?;
                let packing = Packing::new(head[0], head[1]).or_malformed()?;
                self.put(packing.text(bytes, self.out.bump())?);
            }
            code::DATE => {
                let (day, _) = unpack_moment(little(take(&mut bytes, 8)?));
                self.format(format_args!("\"{day}\""));
            }
            code::OLD_TIME => {
                let clock = Clock::unpack(little(take(&mut bytes, 8)?) as i64);
                self.format(format_args!("\"{}\"", clock.show(6)));
            }
            code::OLD_DATETIME | code::OLD_TIMESTAMP => {
                let (day, clock) = unpack_moment(little(take(&mut bytes, 8)?));
                self.format(format_args!("\"{day} {}\"", clock.show(6)));
            }
            code::VAR_STRING => self.string(bytes),
            _ => {
                self.format(format_args!("\"base64:type{ty}:"));
                for (place, line) in bytes.chunks(LINE_BYTES).enumerate() {
                    if place > 0 {
                        self.put(br"\n");
                    }
                    let mut text = [0; LINE_BYTES / 3 * 4];
                    let size = BASE64_STANDARD.encode_slice(line, &mut text);
                    self.put(&text[..size.expect("a line has room")]);
                }
                self.out.push(b'"');
            }
        }
        Ok(())
    }
}

/// A number's digits without zeros at either end, and how many places they begin before the point.
fn shortest(number: f64, buffer: &mut [u8; 32]) -> (&[u8], i32) {
    let mut text = zmij::Buffer::new();
    let text = text.format_finite(number);
    let (plain, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let mut point = whole.len() as i32 + exponent.parse::<i32>().expect("it was just written");
    let count = whole.len() + fraction.len();
    buffer[..whole.len()].copy_from_slice(whole.as_bytes());
    buffer[whole.len()..count].copy_from_slice(fraction.as_bytes());
    let mut digits = &buffer[..count];
    while let [b'0', rest @ ..] = digits {
        (digits, point) = (rest, point - 1);
    }
    while let [rest @ .., b'0'] = digits {
        digits = rest;
    }
    (digits, point)
}
