//! `rowtide completions` and `rowtide manual`, both made from the arguments' own descriptions.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use rowtide_model::{Error, Result};

use crate::arguments::Arguments;
use crate::console;

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rowtide", &mut script);
    print(&script)
}

pub fn manual() -> Result<ExitCode> {
    let page = page().map_err(|cause| Error::stop("cannot make the manual").because(cause))?;
    print(&page)
}

/// One page, with a section for each command.
fn page() -> io::Result<Vec<u8>> {
    let (mut program, mut page) = (
        Arguments::command().disable_help_subcommand(true),
        Vec::new(),
    );
    program.build();
    let man = Man::new(program.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    for command in program.get_subcommands() {
        writeln!(
            page,
            ".SH \"ROWTIDE {}\"",
            command.get_name().to_uppercase()
        )?;
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut sections)?;
        man.render_synopsis_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let sections = String::from_utf8_lossy(&sections);
        page.extend(sections.replace("\n.SH ", "\n.SS ").bytes());
    }
    Ok(page)
}

fn print(text: &[u8]) -> Result<ExitCode> {
    console::print(String::from_utf8_lossy(text).trim_end()).map(|()| ExitCode::SUCCESS)
}
