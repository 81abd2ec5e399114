//! JSON as BSON, in one pass and with no tree in between.
//!
//! Invariant: members keep their order and their repeats, and no number is rounded. Extended JSON
//! that `json` has written gives the very bytes that it was written from.

mod shell;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rowtide_model::calendar::Iso;

use super::element::{append_binary, append_string, close, open};
use super::{Decimal, Element, Elements, MAX_DEPTH, kind};

/// MongoDB promises to store 100 levels, and the row is one of them.
const PLAIN_DEPTH: usize = 99;
/// The innermost value may have three levels of wrappers.
const EXTENDED_DEPTH: usize = MAX_DEPTH + 3;

/// Appends a value of ordinary JSON, and returns its [`kind`]. A `$` means nothing. A number is an
/// integer or a decimal, or else the string of its digits.
///
/// `None` if it is no JSON, or BSON cannot hold it. `out` may then end in a part of it.
pub fn read_plain(text: &str, out: &mut Vec<u8>) -> Option<u8> {
    Parser::<PLAIN> { rest: text, out }.whole(PLAIN_DEPTH)
}

/// As [`read_plain`], for what [`super::write_value`] or [`super::write_key`] has written.
pub fn read_extended(text: &str, out: &mut Vec<u8>) -> Option<u8> {
    Parser::<EXTENDED> { rest: text, out }.whole(EXTENDED_DEPTH)
}

/// As [`read_extended`], for all that MongoDB's Java driver reads: the older forms of Extended JSON,
/// and the shell's, such as `{name: 'a', _id: ObjectId("…")}`. Any other name with a `$` is a name.
pub fn read_shell(text: &str, out: &mut Vec<u8>) -> Option<u8> {
    Parser::<SHELL> { rest: text, out }.whole(EXTENDED_DEPTH)
}

const PLAIN: u8 = 0;
const EXTENDED: u8 = 1;
const SHELL: u8 = 2;

struct Parser<'a, const DIALECT: u8> {
    rest: &'a str,
    out: &'a mut Vec<u8>,
}

impl<const DIALECT: u8> Parser<'_, DIALECT> {
    fn whole(mut self, levels: usize) -> Option<u8> {
        let kind = self.value(levels)?;
        self.peek().is_none().then_some(kind)
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    #[inline]
    fn eat(&mut self, word: &str) -> Option<()> {
        self.rest = self.rest.trim_ascii_start().strip_prefix(word)?;
        Some(())
    }

    fn value(&mut self, levels: usize) -> Option<u8> {
        match self.peek()? {
            b'{' => self.object(levels.checked_sub(1)?),
            b'[' => self.array(levels.checked_sub(1)?),
            b'"' => self.string(),
            b'\'' if DIALECT == SHELL => self.string(),
            b'/' if DIALECT == SHELL => self.regular_expression(),
            first if DIALECT == SHELL && !first.is_ascii_digit() && self.is_word() => {
                self.word(levels.checked_sub(1)?)
            }
            b'n' => self.eat("null").map(|()| kind::NULL),
            first @ (b't' | b'f') => {
                self.out.push((first == b't').into());
                self.eat(if first == b't' { "true" } else { "false" })?;
                Some(kind::BOOL)
            }
            _ => self.number(),
        }
    }

    #[inline]
    fn string(&mut self) -> Option<u8> {
        let start = open(self.out);
        self.text()?;
        self.out.push(0);
        let size = (self.out.len() - start - 4) as u32;
        self.out[start..start + 4].copy_from_slice(&size.to_le_bytes());
        Some(kind::STRING)
    }

    /// Appends the bytes of a string.
    #[inline]
    fn text(&mut self) -> Option<()> {
        if DIALECT == SHELL {
            return self.shell_text();
        }
        let (quoted, mut end, mut has_escapes) = (self.rest.as_bytes(), 1, false);
        loop {
            end += memchr::memchr2(b'"', b'\\', quoted.get(end..)?)?;
            if quoted[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        match has_escapes {
            true => (self.out).extend(
                serde_json::from_slice::<String>(&quoted[..=end])
                    .ok()?
                    .bytes(),
            ),
            false => self.out.extend_from_slice(&quoted[1..end]),
        }
        self.rest = &self.rest[end + 1..];
        Some(())
    }

    fn object(&mut self, levels: usize) -> Option<u8> {
        self.eat("{")?;
        // A user's own name with a `$` has it spelt as a code, but for those of a reference.
        self.peek();
        let is_wrapper = match DIALECT {
            PLAIN => false,
            EXTENDED => (self.rest.strip_prefix("\"$")).is_some_and(|name| {
                !["ref\"", "id\"", "db\""]
                    .iter()
                    .any(|it| name.starts_with(it))
            }),
            _ => self.rest.trim_start_matches(['"', '\'']).starts_with('$'),
        };
        let start = self.members("}", levels, |parser, _| {
            (parser.peek()? == b'"' || DIALECT == SHELL).then_some(())?;
            let name = parser.out.len();
            parser.text()?;
            (!parser.out[name..].contains(&0)).then_some(())?;
            parser.eat(":")
        })?;
        if !is_wrapper {
            return Some(kind::DOCUMENT);
        }
        let (mut small, large) = ([0; 64], self.out.len() - start > 64);
        let wrapper = match large {
            true => &self.out.split_off(start)[..],
            false => {
                let wrapper = &mut small[..self.out.len() - start];
                wrapper.copy_from_slice(&self.out[start..]);
                self.out.truncate(start);
                wrapper
            }
        };
        match DIALECT {
            SHELL => shell::unwrap_any(wrapper, self.out),
            _ => unwrap(wrapper, self.out),
        }
    }

    fn array(&mut self, levels: usize) -> Option<u8> {
        self.eat("[")?;
        self.members("]", levels, |parser, index| {
            (parser.out).extend_from_slice(itoa::Buffer::new().format(index).as_bytes());
            Some(())
        })?;
        Some(kind::ARRAY)
    }

    /// Appends a document whose names are appended by `name`, and returns where it starts.
    #[inline]
    fn members(
        &mut self,
        end: &str,
        levels: usize,
        name: impl Fn(&mut Self, usize) -> Option<()>,
    ) -> Option<usize> {
        let (start, mut count) = (open(self.out), 0);
        while self.eat(end).is_none() {
            if count > 0 && DIALECT != SHELL {
                self.eat(",")?;
            }
            let at = self.out.len();
            self.out.push(0);
            name(self, count)?;
            self.out.push(0);
            self.out[at] = self.value(levels)?;
            count += 1;
            // Java does without a comma between two members, and takes one after the last.
            if DIALECT == SHELL {
                self.eat(",");
            }
        }
        close(self.out, start);
        Some(start)
    }

    fn number(&mut self) -> Option<u8> {
        let is_part = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let digits;
        (digits, self.rest) = (self.rest).split_at(self.rest.bytes().take_while(is_part).count());
        match digits.parse::<i64>() {
            Ok(0) if digits.starts_with('-') && DIALECT != SHELL => {}
            Ok(number) if let Ok(small) = i32::try_from(number) => {
                return fixed(kind::INT32, &small.to_le_bytes(), self.out);
            }
            Ok(number) => return fixed(kind::INT64, &number.to_le_bytes(), self.out),
            // A double would round such an integer.
            Err(_) if DIALECT == SHELL && !digits.contains(['.', 'e', 'E']) => return None,
            Err(_) => {}
        }
        if DIALECT != PLAIN {
            let number = digits.parse::<f64>().ok()?;
            return fixed(kind::DOUBLE, &number.to_le_bytes(), self.out);
        }
        if let Some(decimal) = Decimal::parse(digits) {
            return fixed(kind::DECIMAL, &decimal.to_le_bytes(), self.out);
        }
        // Only to tell a long number from other text.
        digits.parse::<f64>().ok()?;
        Some(append_string(digits.as_bytes(), self.out))
    }
}

#[inline]
fn fixed(kind: u8, bytes: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    out.extend_from_slice(bytes);
    Some(kind)
}

fn of_kind(kind: u8, element: Element<'_>) -> Option<&[u8]> {
    (element.kind == kind).then_some(element.bytes)
}

fn text(element: Element<'_>) -> Option<&str> {
    of_kind(kind::STRING, element)?;
    str::from_utf8(element.string().ok()?).ok()
}

fn member<'a>(object: Element<'a>, name: &str) -> Option<Element<'a>> {
    Elements::named(of_kind(kind::DOCUMENT, object)?, name).ok()?
}

/// Appends the value that an object such as `{"$oid":"…"}` stands for, which was read as a document.
fn unwrap(wrapper: &[u8], out: &mut Vec<u8>) -> Option<u8> {
    let mut members = Elements::of(wrapper).ok()?;
    let (first, second) = (members.next()?.ok()?, members.next());
    if let Some(second) = second {
        let scope = second.ok().filter(|it| it.name == b"$scope")?;
        (first.name == b"$code" && members.next().is_none()).then_some(())?;
        let scope = of_kind(kind::DOCUMENT, scope)?;
        let code = of_kind(kind::STRING, first)?;
        out.extend(((4 + code.len() + scope.len()) as u32).to_le_bytes());
        out.extend_from_slice(code);
        return fixed(kind::CODE_WITH_SCOPE, scope, out);
    }
    let part = |name| member(first, name);
    match first.name {
        b"$oid" => {
            let mut id = [0; 12];
            hex::decode_to_slice(text(first)?, &mut id).ok()?;
            fixed(kind::OBJECT_ID, &id, out)
        }
        b"$numberInt" => fixed(
            kind::INT32,
            &text(first)?.parse::<i32>().ok()?.to_le_bytes(),
            out,
        ),
        b"$numberLong" => fixed(
            kind::INT64,
            &text(first)?.parse::<i64>().ok()?.to_le_bytes(),
            out,
        ),
        b"$numberDouble" => fixed(
            kind::DOUBLE,
            &text(first)?.parse::<f64>().ok()?.to_le_bytes(),
            out,
        ),
        b"$numberDecimal" => fixed(
            kind::DECIMAL,
            &Decimal::parse(text(first)?)?.to_le_bytes(),
            out,
        ),
        b"$date" if first.kind == kind::INT64 => fixed(kind::DATE, first.bytes, out),
        b"$date" => {
            let moment = Iso::parse(text(first)?)?.instant()?;
            fixed(kind::DATE, &(moment.as_millis() as i64).to_le_bytes(), out)
        }
        b"$binary" => {
            let subtype = u8::from_str_radix(text(part("subType")?)?, 16).ok()?;
            let content = STANDARD.decode(text(part("base64")?)?).ok()?;
            Some(append_binary(subtype, &content, out))
        }
        b"$timestamp" => {
            for half in [part("i")?, part("t")?] {
                let bytes = of_kind(kind::INT32, half).or(of_kind(kind::INT64, half))?;
                out.extend_from_slice(&bytes[..4]);
            }
            Some(kind::TIMESTAMP)
        }
        b"$regularExpression" => {
            for name in ["pattern", "options"] {
                let text = text(part(name)?).filter(|it| !it.contains('\0'))?;
                out.extend(text.bytes().chain([0]));
            }
            Some(kind::REGEX)
        }
        b"$dbPointer" => {
            out.extend_from_slice(of_kind(kind::STRING, part("$ref")?)?);
            fixed(
                kind::DB_POINTER,
                of_kind(kind::OBJECT_ID, part("$id")?)?,
                out,
            )
        }
        b"$code" => fixed(kind::CODE, of_kind(kind::STRING, first)?, out),
        b"$symbol" => fixed(kind::SYMBOL, of_kind(kind::STRING, first)?, out),
        b"$undefined" => Some(kind::UNDEFINED),
        b"$minKey" => Some(kind::MIN_KEY),
        b"$maxKey" => Some(kind::MAX_KEY),
        _ => None,
    }
}
