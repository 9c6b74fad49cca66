//! The SQL functions that analyse text. Nothing is loaded until one of them is given a text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Float64Array, ListArray, StringArray, StructArray, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field, Fields};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::take;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use rowlift_core::Error;
use rowlift_text::{Entity, Labels, MOST_BYTES, Model, Task};

use super::errors::into_engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Model(Question),
    StripHtml,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Question {
    Entities,
    Category,
    Sentiment,
    SentimentScore,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Analysis {
    kind: Kind,
    name: &'static str,
    /// As an error shows them. Those in brackets may be left out.
    parameters: &'static [&'static str],
    threads: usize,
    signature: Signature,
}

const MODEL: &str = "[model]";
const LABELS: &str = "labels";

const FUNCTIONS: [(Kind, &str, &[&str]); 5] = [
    (Kind::Model(Question::Entities), "entities", &["text", MODEL]),
    (Kind::Model(Question::Category), "categorize", &["text", LABELS, MODEL]),
    (Kind::Model(Question::Sentiment), "sentiment", &["text", MODEL]),
    (Kind::Model(Question::SentimentScore), "sentiment_score", &["text", MODEL]),
    (Kind::StripHtml, "strip_html", &["html"]),
];

pub fn functions(threads: usize) -> [Arc<ScalarUDF>; 5] {
    FUNCTIONS.map(|(kind, name, parameters)| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(Analysis { kind, name, parameters, threads, signature }.into())
    })
}

/// Whether SQL seems to call a model, and so takes thousands of times longer for a row than other SQL.
pub fn calls_model(sql: &str) -> bool {
    let sql = sql.to_lowercase().replace(char::is_whitespace, "");
    FUNCTIONS.iter().any(|(kind, name, _)| *kind != Kind::StripHtml && sql.contains(&format!("{name}(")))
}

fn entity_fields() -> Fields {
    let fields = [("text", DataType::Utf8), ("kind", DataType::Utf8), ("score", DataType::Float64)];
    fields.into_iter().map(|(name, ty)| Field::new(name, ty, true)).collect()
}

impl ScalarUDFImpl for Analysis {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let needed = self.parameters.iter().filter(|parameter| **parameter != MODEL).count();
        let wanted = |(given, parameter): (&DataType, &&str)| match given {
            DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) if *parameter == LABELS => {
                Some(DataType::new_list(DataType::Utf8, true))
            }
            _ => (!given.is_nested()).then_some(DataType::Utf8),
        };
        match given.iter().zip(self.parameters).map(wanted).collect() {
            Some(types) if (needed..=self.parameters.len()).contains(&given.len()) => Ok(types),
            _ => plan_err!("write {}({})", self.name, self.parameters.join(", ")),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::Model(Question::Entities) => DataType::new_list(DataType::Struct(entity_fields()), true),
            Kind::Model(Question::SentimentScore) => DataType::Float64,
            _ => DataType::Utf8,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let all = call.args[0].to_array(call.number_rows)?;
        let all = all.as_string::<i32>();
        let Kind::Model(question) = self.kind else {
            let stripped: StringArray = all.iter().map(|html| html.map(rowlift_files::strip_html)).collect();
            return Ok(ColumnarValue::Array(Arc::new(stripped)));
        };
        // A blank text names nothing, and has no subject or mood.
        let has_answer = |text: &&str| question == Question::Entities || !text.trim().is_empty();
        let (rows, texts): (Vec<usize>, Vec<&str>) =
            all.iter().enumerate().filter_map(|(row, text)| Some((row, text.filter(has_answer)?))).unzip();
        if texts.is_empty() {
            return Ok(ColumnarValue::Array(new_null_array(call.return_type(), all.len())));
        }
        if texts.iter().any(|text| text.len() > MOST_BYTES) {
            return exec_err!("{} takes {MOST_BYTES} bytes of text at most; shorten it with left()", self.name);
        }
        let answers = self.answers(question, &call, &rows, &texts).map_err(into_engine)?;
        let mut positions = vec![None; all.len()];
        rows.into_iter().zip(0..).for_each(|(row, position)| positions[row] = Some(position));
        Ok(ColumnarValue::Array(take(&answers, &UInt32Array::from(positions), None)?))
    }
}

impl Analysis {
    fn model(&self, task: Task, call: &ScalarFunctionArgs) -> rowlift_core::Result<Arc<Model>> {
        // Rows must not decide what is downloaded.
        let name = match call.args.get(self.parameters.len() - 1) {
            None => None,
            Some(ColumnarValue::Scalar(name)) if let Some(Some(name)) = name.try_as_str() => Some(name),
            Some(_) => {
                return Err(Error::new(format!("the model of {}() must be a constant", self.name))
                    .fix("write its name or folder in 'quotes'"));
            }
        };
        let may_be_label = task == Task::Categories && name.is_some_and(|name| !name.contains('/'));
        Model::named(task, name, self.threads).map_err(|error| match may_be_label {
            true => Error::new(error.message())
                .fix("the third argument is a model; labels go in one list, as in ['business', 'sport']"),
            false => error,
        })
    }

    fn answers(
        &self,
        question: Question,
        call: &ScalarFunctionArgs,
        rows: &[usize],
        texts: &[&str],
    ) -> rowlift_core::Result<ArrayRef> {
        Ok(match question {
            Question::Entities => entity_lists(&self.model(Task::Entities, call)?.entities(texts)?),
            Question::Sentiment => Arc::new(StringArray::from(self.model(Task::Sentiment, call)?.sentiments(texts)?)),
            Question::SentimentScore => {
                Arc::new(Float64Array::from(self.model(Task::Sentiment, call)?.sentiment_scores(texts)?))
            }
            Question::Category => {
                let labels = call.args[1].to_array(call.number_rows).map_err(|error| Error::new(error.to_string()))?;
                rows.iter().try_for_each(|&row| check_commas(&labels, row))?;
                categories(&*self.model(Task::Categories, call)?, &labels, rows, texts)?
            }
        })
    }
}

fn entity_lists(lists: &[Vec<Entity>]) -> ArrayRef {
    let all = || lists.iter().flatten();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(all().map(|entity| entity.text).collect::<Vec<_>>())),
        Arc::new(StringArray::from_iter_values(all().map(|entity| &entity.kind).collect::<Vec<_>>())),
        Arc::new(Float64Array::from_iter_values(all().map(|entity| entity.score))),
    ];
    let entities = StructArray::new(entity_fields(), columns, None);
    let field = Field::new_list_field(entities.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
    Arc::new(ListArray::new(field.into(), offsets, Arc::new(entities), None))
}

/// A list of labels, or text with commas between them.
fn labels_at(labels: &ArrayRef, row: usize) -> Vec<&str> {
    match labels.as_list_opt::<i32>() {
        _ if labels.is_null(row) => Vec::new(),
        Some(lists) => {
            let (values, offsets) = (lists.values().as_string::<i32>(), lists.value_offsets());
            let positions = offsets[row] as usize..offsets[row + 1] as usize;
            positions.filter(|&position| values.is_valid(position)).map(|position| values.value(position)).collect()
        }
        None => labels.as_string::<i32>().value(row).split(',').collect(),
    }
}

/// In one text, what follows a description and a comma may be more of it, or the next label.
fn check_commas(labels: &ArrayRef, row: usize) -> rowlift_core::Result<()> {
    let parts = if labels.data_type().is_nested() { Vec::new() } else { labels_at(labels, row) };
    let mut later = parts.into_iter().map(str::trim).skip_while(|part| !part.contains(" = "));
    later.find(|part| !part.is_empty() && !part.contains(" = ")).map_or(Ok(()), |part| {
        Err(Error::new(format!("categorize: {part} may be a label, or part of the description before it"))
            .fix("write the labels as a list, as in ['business = companies, factories', 'sport = races']"))
    })
}

/// Rows with the same labels are analysed together. One without any has no category.
fn categories(model: &Model, labels: &ArrayRef, rows: &[usize], texts: &[&str]) -> rowlift_core::Result<ArrayRef> {
    let mut groups: HashMap<Vec<&str>, Vec<usize>> = HashMap::new();
    rows.iter().enumerate().for_each(|(index, &row)| groups.entry(labels_at(labels, row)).or_default().push(index));
    let mut chosen = vec![None; texts.len()];
    for (labels, members) in groups {
        let Some(labels) = Labels::new(labels.into_iter()) else { continue };
        let found = model.categorize(&members.iter().map(|&index| texts[index]).collect::<Vec<_>>(), &labels)?;
        members.into_iter().zip(found).for_each(|(index, label)| chosen[index] = Some(label));
    }
    Ok(Arc::new(StringArray::from(chosen)))
}
