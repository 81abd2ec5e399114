//! Has the target's tables read by a source, so that nothing of how we write them is involved.

use std::collections::HashMap;

use rowtide_model::read_back::{ReadBack, Stored, cannot_read_back, missing_target};
use rowtide_model::sink::Target;
use rowtide_model::source::{Demand, News, Plan, Resume};
use rowtide_model::{Checkpoint, Error, Name, Position, Result, TableFilter, TableName};

use crate::dialect::Place;
use crate::schema::{column_names, place_of, table_of};
use crate::{SqlSink, WriteMode};

pub async fn read_back(sink: &SqlSink, demand: &Demand, targets: &[Target]) -> Result<ReadBack> {
    let source = sink.reader.as_ref().ok_or_else(cannot_read_back)?;
    let (mut session, state) = sink.store.open(&demand.pipeline).await?;
    let names = match state {
        Some(state) => column_names(&state, &mut *session).await?,
        None => HashMap::new(),
    };
    let mut places = Vec::new();
    for target in targets {
        places.push(match place_of(&*sink.dialect, sink.named, target) {
            Ok(place) if session.describe(&place).await?.is_none() => {
                Err(missing_target("table", place))
            }
            place => place,
        });
    }
    sink.store.keep(session, ())?;

    let (mut plans, mut view) = (Vec::new(), None);
    if places.iter().any(Result::is_ok) {
        let demand = Demand {
            tables: TableFilter::any_case(places.iter().flatten().map(Place::to_string)),
            temporary: true,
            streams: false,
            copies: true,
            mirrored: false,
            ..demand.clone()
        };
        let resume = Resume {
            checkpoint: &Checkpoint::default(),
            position: None,
            furthest: Position::default(),
            tables: Vec::new(),
            accept_gap: false,
        };
        let log = source.open(&demand, resume).await?.log;
        let mut found = log.survey().await?.news;
        found.retain(|(_, news)| matches!(news, News::Present { .. }));
        let found = Vec::from_iter(found.into_iter().map(|(name, _)| (name, None)));
        let snapshot = log.snapshot(&found).await?;
        plans.extend(snapshot.plans.into_iter().flatten());
        view = Some(snapshot.view);
    }
    let stored = |(place, target): (Result<Place>, _)| {
        let place = place?;
        let plan = plan_of(&plans, &place).ok_or_else(|| missing_target("table", &place))?;
        stored(sink, target, (&place, plan), names.get(&place))
    };
    let tables = places.into_iter().zip(targets).map(stored).collect();
    Ok(ReadBack { tables, view })
}

/// Where there is no very same name, the user has spelt it in other letters.
fn position<'a>(names: impl Iterator<Item = &'a Name> + Clone, wanted: &str) -> Option<usize> {
    let in_any_case = |name: &Name| name.to_lowercase() == wanted.to_lowercase();
    (names.clone().position(|name| **name == *wanted))
        .or_else(|| names.clone().position(in_any_case))
}

fn plan_of<'a>(plans: &'a [Plan], place: &Place) -> Option<&'a Plan> {
    let name = |plan: &'a Plan| -> &'a TableName { &plan.envelope.table().name };
    let mut near = plans
        .iter()
        .filter(|plan| name(plan).schema == place.schema);
    near.nth(position(
        near.clone().map(|it| &name(it).table),
        &place.table,
    )?)
}

fn stored(
    sink: &SqlSink,
    target: &Target,
    (place, plan): (&Place, &Plan),
    names: Option<&HashMap<Name, Name>>,
) -> Result<Stored> {
    let find = |column: &str| {
        let present = plan.envelope.table().columns.iter().map(|it| &it.name);
        position(present, column).ok_or_else(|| {
            Error::stop(format!("the sink's table {place} has no column {column}"))
                .help("the pipeline adds it when it next starts")
        })
    };
    let fields = table_of(target)?.1.iter();
    let columns = fields.map(|it| {
        names
            .and_then(|names| names.get(&it.name))
            .unwrap_or(&it.name)
    });
    let ended = (sink.config.mode == WriteMode::History)
        .then(|| find(&format!("{}valid_to", sink.config.history_prefix)));
    let zone = Some(sink.config.zone.clone()).filter(|it| !it.is_utc());
    Ok(Stored {
        wall_clock: zone.map(|zone| Box::new(move |at| zone.wall_clock(at)) as _),
        name: place.to_string(),
        columns: columns.map(|name| find(name)).collect::<Result<_>>()?,
        ended: ended.transpose()?,
        documents: None,
        plan: plan.clone(),
    })
}
