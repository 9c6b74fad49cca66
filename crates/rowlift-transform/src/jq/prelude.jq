# What jq has, and jaq lacks or does otherwise.
def test(re): test(re; "");
def _text: if . == null then "" else tostring end;
def join($separator): reduce (.[] | _text) as $item (null; if . == null then $item else . + $separator + $item end) // "";
def @csv: map(if type == "string" then "\"" + gsub("\""; "\"\"") + "\"" else _text end) | join(",");
def @tsv: map(_text | gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r")) | join("\t");
def IN(values): . as $value | any(values; . == $value);
def IN(source; values): any(source | IN(values); .);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def leaf_paths: paths(scalars);

# Yertl's functions, under signatures that jq does not have.
def _is_true: . and . != 0 and . != "" and . != "0";
def _eq(left; right): (left | _text) == (right | _text);
def _ne(left; right): _eq(left; right) | not;
def grep(condition): select(condition | _is_true);
def length(value): value | if type == "number" then tostring end | length;
def keys(value): value | keys;
def each: keys[] as $key | {$key, value: .[$key]};
def each(value): value | each;
def sort(key): sort_by(key | _text);

# An array among the documents is treated by itself, as jq would. The others are gathered, and handed over at the end.
def _across(documents; of_array; of_gathered):
  foreach ((documents | [.]), null) as $item ([];
    if $item == null or ($item[0] | type) == "array" then . else . + $item end;
    if $item == null then select(length > 0) | of_gathered else $item[0] | arrays | of_array end);
def _sort_across(documents; key): _across(documents; sort(key); sort(key)[]);
def _group_by_across(documents; key):
  _across(documents; group_by(key); reduce group_by(key | _text)[] as $group ({}; .[$group[0] | key | _text] = $group));
