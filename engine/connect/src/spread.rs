//! Which connectors can have several tasks, and what each task then reads.

use rowtide_classes::Role;
use rowtide_model::settings::{Setting, Share};

use crate::Order;

pub const SHARE: &str = "task.share";
/// Each task has threads and connections of its own, with or without work.
const MOST_TASKS: usize = 32;
/// Several pipelines can write one of their tables at once. A file takes one writer, and so does
/// a search index, which may have to be rebuilt.
const SERVERS: [&str; 4] = ["postgres", "mysql", "mariadb", "mongodb"];

fn is_server(url: &str) -> bool {
    SERVERS.iter().any(|scheme| url.starts_with(scheme))
}

/// The topics or tables that are named one by one.
fn names(order: &Order) -> Vec<String> {
    let key = match order.role() {
        Some(Role::Sink) => "topics",
        _ => "table.whitelist",
    };
    let list = order.settings.get(key).map(|it| Vec::parse(it));
    list.and_then(Result::ok).unwrap_or_default()
}

/// A log has one order, and so one reader.
pub fn most_tasks(order: &Order) -> usize {
    let has = |key| order.settings.get(key).is_some_and(|it| !it.is_empty());
    match order.role() {
        Some(Role::Sink) if order.sink.as_deref().is_some_and(is_server) => MOST_TASKS,
        Some(Role::Source) if is_server(&order.source) && has("mode") && !has("query") => {
            match names(order).len() {
                0 => MOST_TASKS,
                tables => tables.min(MOST_TASKS),
            }
        }
        _ => 1,
    }
}

/// Makes `order` that of one task. The first keeps the pipeline's name.
pub fn narrow(order: &mut Order, task: usize, tasks: usize) -> Share {
    if tasks == 1 {
        return Share::WHOLE;
    }
    let names = names(order);
    let share = Share { task, tasks, names };
    if task > 0 {
        order.name = format!("{}_task{task}", order.name);
    }
    // Under a later config, the tasks of an earlier one are only looked for.
    if most_tasks(order) > 1 {
        order.settings.insert(SHARE.into(), share.to_string());
    }
    share
}
