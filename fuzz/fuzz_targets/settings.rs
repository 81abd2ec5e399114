//! Two lines with the URLs of source and sink, and then lines of `key=value`. Nothing connects.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rowtide::Builder;

fuzz_target!(|text: &str| {
    // A path could lead to a device or a pipe, and a login's helper to a server.
    let reaches_out = ["/dev", "/proc", "/sys", "oauth", "iam"];
    if reaches_out
        .iter()
        .any(|it| text.to_lowercase().contains(it))
    {
        return;
    }
    let mut lines = text.lines();
    let (source, sink) = (lines.next(), lines.next());
    let builder =
        Builder::new("fuzz", source.unwrap_or_default()).sink_url(sink.unwrap_or_default());
    let pairs = lines.filter_map(|line| line.split_once('='));
    let builder = pairs.fold(builder, |builder, (key, value)| builder.set(key, value));
    let _ = builder.validate();
});
