// The headline figures and the tabs. A view is built when it is first shown.

const TABS = [
  ["Pipeline", pipelineView, report.pipeline],
  ["Values", valuesView, report.values],
  ["Collectives", collectivesView, report.collectives],
  ["Warnings", warningsView, report.warnings],
  ["Kernels", kernelsView, report.kernels],
  ["Memory", memoryView, report.memory],
  ["Stages", stagesView, report.hardware],
  ["Lifts", liftsView, report.hardware?.lifts],
  ["Passes", passesView, report.passes],
].filter(([, , part]) => (Array.isArray(part) ? part.length : part));

const tabs = new Map(
  TABS.map(([name, build, part]) => {
    const count =
      Array.isArray(part) && name !== "Memory" ? make("span.faint", ` ${part.length}`) : null;
    return [name, { build, button: button([name, count], () => show(name)) }];
  }),
);

/** Shows a tab and, if its view has a list, the item at `index` or else the one chosen last. */
function show(name, index) {
  const tab = tabs.get(name);
  const { elements, list, first } = (tab.view ??= tab.build());
  for (const other of tabs.values()) other.button.ariaCurrent = String(other === tab);
  if (!elements[0].isConnected) document.getElementById("view").replaceChildren(...elements);
  list?.reveal(index ?? list.chosen ?? first);
  return list;
}

function search(name, words) {
  if (!tabs.has(name)) return;
  const list = show(name);
  list.input.value = words;
  list.filter();
  if (list.shown.length) list.choose(list.shown[0]);
}

function headlineFigures() {
  const { hardware, pipeline, memory, collectives, kernels } = report;
  const total = (items, field) => sum(items.map((item) => item[field] * (item.runs ?? 1)));
  if (hardware) {
    return {
      ops: sum(hardware.stages.map((stage) => stage.op_count)),
      "gates on the critical path": clockPeriod(),
      "register bits": sum(hardware.stages.map((stage) => stage.register_bits)),
      "lifts made": hardware.lifts.filter((lift) => lift.lifted).length,
    };
  }
  const peak = amount(greatest(memory.map((mesh) => mesh.peak_bytes)), "B");
  const perDevice = {
    "sent per device": amount(total(collectives, "bytes"), "B"),
    "flops per device": amount(total(kernels, "flops")),
  };
  return {
    devices: sum(memory.map((mesh) => mesh.devices)),
    "peak memory per device": peak,
    ...(pipeline ? { bubble: percent(pipeline.bubble) } : perDevice),
  };
}

for (const [name, number] of Object.entries(headlineFigures())) {
  document.getElementById("figures").append(make("div", make("b", number), make("span", name)));
}
document.getElementById("tabs").append(...[...tabs.values()].map((tab) => tab.button));
tabs.get("Warnings")?.button.classList.add("warning");
show(TABS[0][0]);
