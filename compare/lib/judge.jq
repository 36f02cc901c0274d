# Takes pairs of flattened clusters, and fails unless $known explains every line that only one of a pair has.
# A line of kind's starts with "-" and one of skiff's with "+".

def set: split("\n") | map(select(. != "") | {key: ., value: true}) | from_entries;

# An object that the other cluster lacks is one difference, whatever it holds.
def missing_from($other):
  keys[] | select($other[.] | not)
  | select(endswith(" exists") or $other[split(" ")[:2] + ["exists"] | join(" ")]);

[$known[0][].lines[]?] as $patterns
| map(
    (.kind | set) as $kind | (.skiff | set) as $skiff
    | {name, compared: ($kind | length), lines: [($kind | "- " + missing_from($skiff)), ($skiff | "+ " + missing_from($kind))]})
| [.[].lines[]] as $all
| [.[] | .name as $name | .lines[] | select(. as $line | any($patterns[]; . as $pattern | $line | test("^(\($pattern))$")) | not)
   | "\($name): \(.)"] as $new
| [$patterns[] | select($whole and (. as $pattern | any($all[]; test("^(\($pattern))$")) | not)) | "no difference matches \(.)"] as $unused
| [.[] | select(.compared < 1000) | "\(.name): only \(.compared) facts were read from kind"] as $empty
| if $new + $unused + $empty == [] then
    .[] | "\(.name): \(.lines | length) lines differ from kind's \(.compared), and all are explained"
  else
    $new + $unused + $empty + ["Remove each difference, or explain it in compare/differences.json.\n"] | join("\n") | halt_error(1)
  end
