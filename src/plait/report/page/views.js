// One view for each part of the report.

const MOST_STEPS = 200; // Of a list in the details. A chain that is longer loses its middle.

const column = (heading, width, text, more = {}) => ({ heading, width, text, ...more });
const numbers = (heading, width, number, text) =>
  column(heading, width, (item) => text(number(item), item), { number });
const faint = { tone: () => "faint" };
const lineColumn = column("line", "minmax(0, 1.1fr)", (item) => where(item.place), faint);
const bytesColumn = numbers(
  "bytes",
  "70px",
  (item) => item.bytes,
  (n) => amount(n, "B"),
);
const runsColumn = numbers(
  "runs",
  "36px",
  (item) => item.runs ?? 1,
  (_, x) => `${x.runs ?? "?"}`,
);

const programName = (program) => (program === null ? "" : report.programs[program]);
const fragmentName = (item) => (report.pipeline ? programName(item.program) : "");
const fragmentColumns = report.pipeline ? [column("fragment", "minmax(0, 1fr)", fragmentName)] : [];
const runsText = (runs) => (runs === null ? "as often as its loop does" : `${runs} in each call`);

function steps(items, describe) {
  const gap = make("li.faint", `${items.length - MOST_STEPS} more`);
  if (items.length <= MOST_STEPS) return make("ol.steps", items.map(describe));
  const [head, tail] = [items.slice(0, MOST_STEPS / 2), items.slice(-MOST_STEPS / 2)];
  return make("ol.steps", head.map(describe), gap, tail.map(describe));
}

// Values.

const shardingOf = (value) => report.layouts[value.layout]?.sharding ?? "replicated";
const valueLink = (index) =>
  button(make("code", report.values[index].name), () => show("Values", index));

function valuesView() {
  const lostText = (value) => (value.lost.length ? "conflict" : "");
  const sharded = [
    column("sharding", "minmax(0, 1.9fr)", shardingOf, {
      tone: (v) => !v.causes.length && "faint",
    }),
    column("", "58px", lostText, { tone: () => "warning" }),
  ];
  const columns = [
    column("value", "minmax(0, 0.6fr)", (value) => value.name),
    column("op", "minmax(0, 1.3fr)", (value) => value.op),
    column("type", "minmax(0, 1.1fr)", (value) => shortType(value.type)),
    ...(report.layouts.length ? sharded : []),
    ...fragmentColumns,
    lineColumn,
  ];
  const isInferred = (value) => value.causes.some((cause) => cause.source !== null);
  return listView(
    report.values,
    columns,
    valueDetails,
    Math.max(0, report.values.findIndex(isInferred)),
  );
}

function valueDetails(value, index) {
  const layout = report.layouts[value.layout];
  return [
    make("h2", `${value.name} = ${value.op} : ${shortType(value.type)}`),
    quote(value.place),
    facts({
      fragment: fragmentName(value),
      sharding: report.layouts.length ? make("code", shardingOf(value)) : null,
      "on each device": layout?.local_shape.join(" × ") ?? null,
    }),
    layout && layoutPictures(layout),
    value.causes.flatMap((cause) => [
      make("h3", `Why dimension ${cause.dimension} has `, make("code", cause.axis)),
      steps(chain(index, cause), chainStep),
    ]),
    value.lost.length > 0 && [make("h3", "What lost"), steps(value.lost, lossStep)],
  ];
}

/** The values that an axis passed through, from this one back to the annotation. */
function chain(index, cause) {
  const links = new Map();
  while (cause && !links.has(cause)) {
    links.set(cause, { index, cause });
    index = cause.source;
    cause = report.values[index]?.causes[cause.source_cause];
  }
  return [...links.values()];
}

function chainStep({ index, cause }) {
  if (cause.source === null) {
    const words = make("b", ` is annotated (${cause.op})`);
    return make("li.annotation", valueLink(index), words, quote(cause.place));
  }
  const words = [" has it from ", valueLink(cause.source), `, through ${cause.op}`];
  return make("li", valueLink(index), words, quote(cause.place));
}

function lossStep(loss) {
  const offer = [make("code", loss.axes.join(", ")), ` on dimension ${loss.dimension}, from `];
  const reason = make("div.warning", loss.reason);
  return make(
    "li",
    offer,
    valueLink(loss.source),
    ` through ${loss.op}`,
    reason,
    quote(loss.place),
  );
}

// Collectives and warnings.

function collectivesView() {
  const columns = [
    column("kind", "minmax(0, 1.3fr)", (c) => c.kind, {
      tone: (c) => c.gathers_whole && "warning",
    }),
    bytesColumn,
    runsColumn,
    column("axes", "minmax(0, 1fr)", (c) => c.axes.join(", ")),
    column("tensor", "minmax(0, 1.2fr)", (c) => shortType(c.type)),
    column("for", "minmax(0, 1fr)", (c) => c.op),
    lineColumn,
  ];
  return listView(report.collectives, columns, (c) => [
    make("h2", `${c.kind} of ${shortType(c.type)}`),
    quote(c.place),
    c.gathers_whole && make("p.warning", "Every device ends with the whole tensor."),
    facts({
      "it lies as": make("code", c.before),
      "it is needed as": make("code", c.after),
      by: c.op,
      "over the axes": c.axes.join(", "),
      "each device sends": amount(c.bytes, "B"),
      runs: runsText(c.runs),
      fragment: fragmentName(c),
    }),
    [
      [c.before, "Before"],
      [c.after, "After"],
    ].flatMap(([sharding, heading]) => {
      const layout = findLayout(c, sharding);
      return layout ? [make("h3", heading), layoutPictures(layout)] : [];
    }),
  ]);
}

/** A layout that some value of the collective's type has, if any has this sharding. */
function findLayout(collective, sharding) {
  const isAlike = (value) => value.type === collective.type && value.program === collective.program;
  const value = report.values.find((value) => isAlike(value) && shardingOf(value) === sharding);
  return report.layouts[value?.layout];
}

function warningsView() {
  const columns = [lineColumn, column("warning", "minmax(0, 4fr)", (w) => w.message)];
  return listView(report.warnings, columns, (w) => [make("p.warning", w.message), quote(w.place)]);
}

// Kernels and memory.

function fusedText(kernel) {
  const names = kernel.ops.map((op) => op.op);
  const telling = names.filter(
    (name) => !["constant", "broadcast_in_dim", "reshape"].includes(name),
  );
  return [...new Set(telling.length ? telling : names)].join(", ") || "a copy";
}

const ofLimit = ({ time }) => (time ? time.limit_seconds / time.seconds : 0);

function kernelsView() {
  const ifTimed = (text) => (number, kernel) => (kernel.time ? text(number) : "");
  const times = [
    numbers("share", "44px", (kernel) => kernel.time?.share ?? 0, ifTimed(percent)),
    numbers("of limit", "48px", ofLimit, ifTimed(percent)),
  ];
  const columns = [
    column("fuses", "minmax(0, 2fr)", fusedText),
    column("writes", "minmax(0, 1fr)", (kernel) => kernel.writes.map(shortType).join(", ")),
    bytesColumn,
    numbers(
      "flops",
      "56px",
      (kernel) => kernel.flops,
      (flops) => amount(flops),
    ),
    runsColumn,
    ...(report.kernels.some((kernel) => kernel.time) ? times : []),
    ...fragmentColumns,
    { ...lineColumn, text: (kernel) => where(kernel.ops.at(-1)?.place ?? null) },
  ];
  return listView(report.kernels, columns, kernelDetails);
}

function kernelDetails(kernel, index) {
  const { time, bytes, flops } = kernel;
  const rate = (count, unit) => (time && count ? `, ${amount(count / time.seconds, unit)}/s` : "");
  const opStep = (op) =>
    make("li", op.name && make("code", `%${op.name} = `), op.op, quote(op.place));
  return [
    make("h2", `${kernel.is_library ? "Library call" : "Kernel"} ${index}`),
    facts({
      writes: kernel.writes.map(shortType).join(", "),
      "stops because": kernel.reasons.join("; "),
      moves: amount(bytes, "B") + rate(bytes, "B"),
      computes: amount(flops, "flop") + rate(flops, "flop"),
      runs: runsText(kernel.runs),
      takes: time && `${duration(time.seconds)}; ${percent(time.share)} of all kernels' time`,
      "bandwidth limit":
        time && `${duration(time.limit_seconds)}; it reaches ${percent(ofLimit(kernel))}`,
      fragment: fragmentName(kernel),
    }),
    make("h3", `Its ${kernel.ops.length} ops`),
    steps(kernel.ops, opStep),
  ];
}

function memoryView() {
  return sheetView(make("h2", "Peak memory on each device"), memoryPicture(report.memory));
}

// Pipelines and hardware.

function pipelineView() {
  const chosen = make("div", make("p.faint", "Choose a fragment to see what it is."));
  const describe = (span) => {
    const name = report.programs[span.program];
    const links = ["Values", "Kernels"].map((tab) => button(`${tab} `, () => search(tab, name)));
    const share = percent((span.end - span.start) / report.pipeline.length);
    chosen.replaceChildren(
      facts({ fragment: span.description, program: name, "of the time": share, see: links }),
    );
  };
  return sheetView(
    make("h2", `The bubble is ${percent(report.pipeline.bubble)} of the work`),
    make("p.faint", "Times are estimated from each fragment's ops. Transfers take none."),
    timelinePicture(report.pipeline, describe),
    chosen,
  );
}

const clockPeriod = () => greatest(report.hardware.stages.map((stage) => stage.delay));

function stagesView() {
  const { stages } = report.hardware;
  const slowest = stages.findIndex((stage) => stage.delay === clockPeriod());
  const gateStep = (gate) =>
    make(
      "li",
      make("code", `${gate.name || gate.op} : ${gate.type}`),
      ` ${gate.op}, ${gate.delay} gates`,
      quote(gate.place),
    );
  return sheetView(
    make("h2", "The slowest path through each stage"),
    stagesPicture(stages, clockPeriod()),
    make("h3", `The critical path, in stage ${slowest}`),
    steps(stages[slowest].critical_path, gateStep),
  );
}

function liftsView() {
  const decision = (lift) => (lift.lifted ? "lifted" : "refused");
  const columns = [
    column("select", "minmax(0, 1fr)", (lift) => lift.select),
    column("op", "minmax(0, 0.8fr)", (lift) => lift.op),
    column("decision", "60px", decision, { tone: (lift) => (lift.lifted ? "good" : "warning") }),
    column("why", "minmax(0, 3fr)", (lift) => lift.reason),
  ];
  return listView(report.hardware.lifts, columns, (lift) => [
    make("h2", `${lift.op} out of ${lift.select}: ${decision(lift)}`),
    quote(lift.place),
    facts({ arms: String(lift.arms), why: lift.reason }),
  ]);
}

// Passes.

function passesView() {
  const columns = [
    column("pass", "minmax(0, 2fr)", (pass) => pass.name, {
      tone: (pass) => !pass.text && "faint",
    }),
    ...fragmentColumns,
    numbers("ops", "48px", (pass) => pass.op_count, String),
  ];
  const view = listView(report.passes, columns, (_, index) => {
    const { text } = report.passes.findLast((pass, n) => n <= index && pass.text !== null);
    const lines = [...text.trimEnd().split("\n").entries()];
    const listing = new List(lines, [
      column("", "44px", ([number]) => String(number + 1), faint),
      column("", "max-content", ([, line]) => line),
    ]);
    listing.element.classList.add("listing");
    return [listing.element];
  });
  view.list.element.classList.add("narrow");
  return view;
}
