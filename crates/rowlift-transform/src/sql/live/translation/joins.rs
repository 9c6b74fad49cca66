//! Plans joins, and works out which keys survive them.

use arrow_schema::{DataType, Field, Schema};
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::{self as logical, Expr, lit, when};

use super::{Stream, Translation, listed, position};
use crate::sql::live::admission::refusal;
use crate::sql::live::circuit::Outcome;
use crate::sql::live::encoding::Codec;
use crate::sql::live::expressions::{Key, Scope};
use crate::sql::live::keys::Keys;
use crate::sql::live::operators::join::{Alone, Join, Side};
use crate::sql::live::operators::stateless::{Project, Union};

impl Translation<'_> {
    pub(super) fn join(&mut self, node: &logical::Join) -> Outcome<Stream> {
        let (inputs, scopes) = (
            [self.stream(&node.left)?, self.stream(&node.right)?],
            [&node.left, &node.right].map(|side| self.scope(side)),
        );
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) = node.on.iter().cloned().unzip();
        let pairs = node.on.iter().map(|(left, right)| format!("{} = {}", listed([left]), listed([right])));
        match node.on.is_empty() {
            false => self.note(format!("a join on {}", pairs.collect::<Vec<_>>().join(" and ")), None),
            true => self.note(
                "a join with no equality".into(),
                inputs.iter().any(|input| !input.is_static).then_some("a change on one side reads all of the other"),
            ),
        }
        let null_equals_null = node.null_equality == NullEquality::NullEqualsNull;
        let sides = [(&inputs[0], scopes[0], &left_keys[..]), (&inputs[1], scopes[1], &right_keys[..])];
        let joined = self.joined(sides, node.join_type, node.filter.as_ref(), null_equals_null)?;
        if !node.null_aware {
            return Ok(joined);
        }
        // NOT IN also fails for every value once the list has a NULL, and for NULL once the list has anything.
        let ([(value, member)], None) = (&node.on[..], &node.filter) else {
            let why = "it depends on the outer row, or tests no column of it";
            return Err(refusal("--sql: this NOT IN", why, "use NOT EXISTS").into());
        };
        let flags = [lit(true), when(member.clone().is_null(), lit(false)).end()?].map(|flag| {
            Ok(inputs[1].through(Project(scopes[1].compile([&flag])?), Keys::default(), self.circuit).node)
        });
        let flags = Stream {
            node: self.circuit.add(Union, &flags.into_iter().collect::<Outcome<Vec<_>>>()?),
            ..inputs[1].clone()
        };
        let schema = DFSchema::try_from(Schema::new(vec![Field::new("__flag", DataType::Boolean, true)]))?;
        let keys = [[value.clone().is_null()], [logical::col("__flag")]];
        let sides =
            [(&joined, scopes[0], &keys[0][..]), (&flags, Scope { schema: &schema, ..scopes[1] }, &keys[1][..])];
        self.joined(sides, JoinType::LeftAnti, None, false)
    }

    pub(super) fn joined(
        &mut self,
        sides: [(&Stream, Scope, &[Expr]); 2],
        kind: JoinType,
        condition: Option<&Expr>,
        null_equals_null: bool,
    ) -> Outcome<Stream> {
        use Alone::{IfMatched, IfUnmatched, Marked, Nothing, Padded};
        let alone = match kind {
            JoinType::Inner => [Nothing, Nothing],
            JoinType::Left => [Padded, Nothing],
            JoinType::Right => [Nothing, Padded],
            JoinType::Full => [Padded, Padded],
            JoinType::LeftSemi => [IfMatched, Nothing],
            JoinType::RightSemi => [Nothing, IfMatched],
            JoinType::LeftAnti => [IfUnmatched, Nothing],
            JoinType::RightAnti => [Nothing, IfUnmatched],
            JoinType::LeftMark => [Marked, Nothing],
            JoinType::RightMark => [Nothing, Marked],
        };
        let [(left, left_scope, left_keys), (right, right_scope, _)] = sides;
        let key_types = left_scope.compile(left_keys)?.types()?;
        let mut side = |port: usize| -> Outcome<Side> {
            let ((own, scope, keys), (other, ..)) = (sides[port], sides[1 - port]);
            let pairs = (alone[port] != Nothing && condition.is_some()).then(|| self.circuit.tree());
            let is_kept = !other.is_static || (!own.is_static && (alone[1 - port] != Nothing || pairs.is_some()));
            let key = Key { expressions: scope.compile(keys)?, codec: Codec::new(key_types.clone())? };
            Ok(Side { key, rows: scope.codec()?, tree: self.circuit.tree(), alone: alone[port], pairs, is_kept })
        };
        let gives_pairs = alone.iter().all(|alone| matches!(alone, Nothing | Padded));
        let both = condition.map_or(Ok(DFSchema::empty()), |_| left_scope.schema.join(right_scope.schema))?;
        let condition = Scope { schema: &both, ..left_scope }.compile(condition)?;
        let join = Join { sides: [side(0)?, side(1)?], condition, gives_pairs, null_equals_null };

        let on = sides.map(|(_, scope, keys)| keys.iter().map(|key| position(key, scope.schema)).collect::<Vec<_>>());
        let has_one_partner =
            |port: usize| sides[1 - port].0.keys.is_unique(&on[1 - port].iter().flatten().copied().collect::<Vec<_>>());
        let width = left_scope.schema.fields().len();
        let own = [left.keys.clone(), right.keys.moved(|column| Some(column + width))];
        let survives = |port: &usize| has_one_partner(*port) && alone[1 - port] == Nothing;
        let keys = (0..2)
            .filter(survives)
            .fold(Keys::default(), |keys, port| keys.and(&own[port]))
            .and(&own[0].paired(&own[1]));
        let equals = on[0].iter().zip(&on[1]).filter_map(|(left, right)| Some(((*left)?, (*right)? + width)));
        let keys = match kind {
            JoinType::Inner => keys.with_equals(&equals.collect::<Vec<_>>()),
            // Two sides of one row each give two rows when they do not match.
            JoinType::Full if left.keys.is_unique(&[]) || right.keys.is_unique(&[]) => Keys::default(),
            _ if gives_pairs => keys,
            _ => sides[usize::from(alone[0] == Nothing)].0.keys.clone(),
        };
        // A row that is padded on the left may equal one that is padded on the right, if their keys are NULL.
        let is_doubtful = left.is_doubtful || right.is_doubtful || kind == JoinType::Full;
        let node = self.circuit.add(join, &[left.node, right.node]);
        Ok(Stream { node, keys, is_doubtful, is_static: left.is_static && right.is_static })
    }
}
