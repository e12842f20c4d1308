// Reads a JSON list of LogQL queries, and prints a list of those with a syntax error.
const { parser } = require("@grafana/lezer-logql");

function hasError(query) {
  let found = false;
  parser.parse(query).iterate({ enter: (node) => void (found ||= node.type.isError) });
  return found;
}

const queries = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(queries.filter(hasError)));
