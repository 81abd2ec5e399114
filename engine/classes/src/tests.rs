//! What the tests of all classes share.

use rowtide_model::Result;
use rowtide_model::settings::{Reader, Settings};

use crate::{Class, Recipe};

/// Each line is a setting.
pub fn recipe(class: &Class, lines: &str) -> Result<Recipe> {
    let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
    let settings = Settings::from_iter(pairs.map(|(key, text)| (key.into(), text.into())));
    let mut reader = Reader::new(&settings);
    let recipe = (class.read)(&mut reader);
    reader.finish().and(recipe)
}

pub fn refusal(class: &Class, lines: &str) -> String {
    recipe(class, lines).err().expect(lines).to_string()
}
