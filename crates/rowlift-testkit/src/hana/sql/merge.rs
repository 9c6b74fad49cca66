//! MERGE INTO. Every row's fate and new values are worked out first, so that no clause sees another's changes.

use super::change::{Assignments, insertion, set_list};
use super::{Change, Step, Translator, Verb, raise};
use crate::hana::catalog::Table;
use crate::hana::error::{Code, Result};

impl Translator<'_> {
    pub(super) fn merge(&mut self) -> Result<Change> {
        let table = self.target()?;
        if table.is_row_store {
            return Code::NOT_SUPPORTED.fail("MERGE INTO needs a column table");
        }
        let target = self.target_relation(table)?;
        self.tokens.expect("USING")?;
        self.within(Vec::new(), |this| {
            let source = this.table_reference()?;
            this.scope().relations.push(target);
            this.merge_clauses(table, &source)
        })
    }

    fn merge_clauses(&mut self, table: &Table, source: &str) -> Result<Change> {
        let stored = format!("t{}", table.oid);
        self.tokens.expect("ON")?;
        let join = self.condition()?;
        let mut fates = vec![format!("{stored}.rowid AS target")];
        let mut change = Change::new(Verb::Update, Vec::new());

        if self.tokens.take("WHEN MATCHED") {
            let applies = self.clause_condition(&format!("{stored}.rowid IS NOT NULL"))?;
            fates.push(format!("{applies} AS is_matched"));
            let failure = raise(&Code::MATCHED_TWICE.error(&table.name));
            let twice = format!("SELECT {failure} FROM merged WHERE is_matched GROUP BY target HAVING count(*) > 1");
            let action = if self.tokens.take("DELETE") {
                change.orphans_children = true;
                format!("DELETE FROM {stored} WHERE rowid IN (SELECT target FROM merged WHERE is_matched)")
            } else {
                self.tokens.expect("UPDATE")?;
                let assignments = self.set_clause(table)?;
                change.orphans_children = self.changes_referenced_key(table, &assignments);
                let updates = set_list(&keep(assignments, "updated", &applies, &mut fates));
                format!("UPDATE {stored} SET {updates} FROM merged WHERE is_matched AND {stored}.rowid = target")
            };
            change.steps.extend([Step::Silent(twice), Step::Counted(action)]);
        }
        if self.tokens.take("WHEN NOT MATCHED") {
            self.scope().relations.pop();
            let applies = self.clause_condition(&format!("{stored}.rowid IS NULL"))?;
            fates.push(format!("{applies} AS is_new"));
            self.tokens.expect("INSERT")?;
            let columns = self.target_columns(table)?;
            self.tokens.expect("VALUES")?;
            let values = self.value_row()?;
            let (into, values) =
                insertion(table, &keep(self.assign(&columns, values)?, "inserted", &applies, &mut fates));
            change.steps.push(Step::Counted(format!("{into} SELECT {values} FROM merged WHERE is_new")));
            let source_table = self.scope().whole_table;
            change.steps.extend(self.carry_discarded(source_table, table.oid));
        }
        if change.steps.is_empty() {
            return Err(self.tokens.unexpected());
        }
        let fates = fates.join(", ");
        let decide = format!("CREATE TEMP TABLE merged AS SELECT {fates} FROM {source} LEFT JOIN {stored} ON {join}");
        change.steps.insert(0, Step::Silent(decide));
        change.steps.push(Step::Silent("DROP TABLE merged".to_owned()));
        Ok(change)
    }

    fn clause_condition(&mut self, matching: &str) -> Result<String> {
        let further = if self.tokens.take("AND") { self.condition()? } else { "1".to_owned() };
        self.tokens.expect("THEN")?;
        Ok(format!("({matching} AND {further})"))
    }
}

/// Moves the values into columns of the table of fates, and assigns those instead.
fn keep(assignments: Assignments, prefix: &str, applies: &str, fates: &mut Vec<String>) -> Assignments {
    fates.extend(assignments.iter().map(|(id, value)| format!("iif({applies}, {value}, NULL) AS {prefix}{id}")));
    assignments.into_iter().map(|(id, _)| (id, format!("{prefix}{id}"))).collect()
}
