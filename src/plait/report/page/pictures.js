// Tiles on a mesh, timelines and critical paths. All are blocks, placed by fractions of a parent.

const GOLDEN_ANGLE = 137.5; // Successive multiples are hues far apart.
const BLUE = 250,
  GREEN = 155,
  ORANGE = 60,
  VIOLET = 310;
const MOST_LABELLED_DEVICES = 64;

function tinted(selector, hue, text = "", title = text) {
  const element = Object.assign(make(`${selector}.tinted`, text), { title });
  element.style.setProperty("--hue", hue);
  return element;
}

function placed(element, [left, right], [top, bottom] = [0, 1]) {
  const box = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(box)) element.style[side] = `${100 * share}%`;
  return element;
}

const figure = (picture, caption) => make("figure", picture, make("figcaption", caption));

function legend(huesByName, idle = null) {
  const entries = Object.entries(huesByName).map(([name, hue]) => [tinted("div", hue), name]);
  if (idle) entries.push([make("div.track"), idle]);
  return make(
    "div.legend",
    entries.flatMap(([swatch, name]) => [swatch, make("span", name)]),
  );
}

/** The tensor cut into tiles, beside the mesh. A device has the colour of the tile it holds. */
function layoutPictures(layout) {
  if (!layout.tiles) return make("p.faint", "The mesh has too many devices to draw.");
  const dims = drawnDimensions(layout);
  const tiles = new Map();
  const tileOfDevice = layout.tiles.map((spans, position) => {
    const key = dims.map((dim) => spans[dim]).join(" ");
    if (!tiles.has(key))
      tiles.set(key, { spans, devices: [], hue: BLUE + tiles.size * GOLDEN_ANGLE });
    tiles.get(key).devices.push(layout.devices[position]);
    return tiles.get(key);
  });
  const pictures = [
    tensorPicture(layout, dims, [...tiles.values()]),
    meshPicture(layout, tileOfDevice),
  ];
  return make("div.pictures", pictures);
}

/** At most two, in order. Those that are split come first, and then the last ones. */
function drawnDimensions({ shape, local_shape }) {
  const isSplit = (dim) => shape[dim] !== local_shape[dim];
  const dims = [...shape.keys()];
  const preferred = [...dims.filter(isSplit), ...dims.filter((dim) => !isSplit(dim)).reverse()];
  return preferred.slice(0, 2).sort((a, b) => a - b);
}

const sliceText = (spans) => `[${spans.map((span) => span.join(":")).join(", ")}]`;

function tensorPicture({ shape, devices }, dims, tiles) {
  const blocks = tiles.map((tile) => {
    const holders = tile.devices.join(" ");
    const label =
      tile.devices.length <= 8 && devices.length <= MOST_LABELLED_DEVICES ? holders : "";
    const shares = dims.map((dim) => tile.spans[dim].map((end) => end / (shape[dim] || 1)));
    const [across = [0, 1], down = [0, 1]] = shares.reverse();
    return placed(tinted("div.block", tile.hue, label, `devices ${holders}`), across, down);
  });
  const directions = dims.length === 2 ? ["↓", "→"] : ["→"];
  const sides = dims.map((dim, n) => `${directions[n]} dim ${dim} (${shape[dim]})`);
  return figure(make("div.tensor", blocks), `Tensor: ${sides.join(", ") || "a scalar"}`);
}

function meshPicture({ mesh, devices, tiles }, tileOfDevice) {
  const blocks = devices.map((device, position) => {
    const label = devices.length <= MOST_LABELLED_DEVICES ? String(device) : "";
    const title = `device ${device} holds ${sliceText(tiles[position])}`;
    return tinted("div.block", tileOfDevice[position].hue, label, title);
  });
  const grid = make("div.mesh", blocks);
  grid.style.gridTemplateColumns = `repeat(${mesh.at(-1).size}, 1fr)`;
  const names = mesh.map((axis) => `${axis.name} (${axis.size})`);
  const down = names.length > 1 ? `↓ ${names.slice(0, -1).join(", ")}, ` : "";
  return figure(grid, `Mesh: ${down}→ ${names.at(-1)}`);
}

/** Rows of blocks on one scale. Each lane is a name, its blocks and a remark. */
function lanes(rows) {
  const cells = ([name, blocks, remark]) => [
    make("b", name),
    make("div.track", blocks),
    make("span.faint", remark),
  ];
  return make("div.lanes", rows.flatMap(cells));
}

function timelinePicture({ length, lanes: meshes }, onchoose) {
  const hues = { F: BLUE, B: GREEN, W: ORANGE };
  const block = (span) => {
    const label =
      span.kind && span.end - span.start > length / 70 ? span.kind + span.microbatch : "";
    const element = tinted("div.block", hues[span.kind] ?? VIOLET, label, span.description);
    element.onclick = () => onchoose(span);
    return placed(element, [span.start / length, span.end / length]);
  };
  const rows = meshes.map((lane) => {
    const remark = `${percent(lane.idle / (length || 1))} idle, ${lane.most_in_flight} in flight`;
    return [lane.mesh, lane.spans.map(block), remark];
  });
  const kinds = { forward: BLUE, backward: GREEN, "weight gradients": ORANGE, other: VIOLET };
  return [lanes(rows), legend(kinds, "idle")];
}

function stagesPicture(stages, period) {
  const hues = new Map();
  const rows = stages.map((stage, number) => {
    let time = 0;
    const blocks = stage.critical_path.map((gate) => {
      if (!hues.has(gate.op)) hues.set(gate.op, BLUE + hues.size * GOLDEN_ANGLE);
      const title = `${gate.name} = ${gate.op} : ${gate.type}, ${gate.delay} gates`;
      const label = gate.delay > period / 40 ? gate.op : "";
      const span = [time / period, (time += gate.delay) / period];
      return placed(tinted("div.block", hues.get(gate.op), label, title), span);
    });
    const remark = `${stage.delay} gates, ${stage.op_count} ops, ${stage.register_bits} register bits`;
    return [`stage ${number}`, blocks, remark];
  });
  return [lanes(rows), legend({}, "slack")];
}

function memoryPicture(memory) {
  const most = greatest(memory.flatMap((m) => [m.peak_bytes, m.unfused_peak_bytes])) || 1;
  const rows = memory.map((m) => {
    const part = (hue, from, to) =>
      placed(tinted("div.block", hue, amount(to - from, "B")), [from / most, to / most]);
    const blocks = [part(BLUE, 0, m.argument_bytes), part(GREEN, m.argument_bytes, m.peak_bytes)];
    const remark = `${amount(m.peak_bytes, "B")}; without fusion ${amount(m.unfused_peak_bytes, "B")}`;
    return [m.mesh || "each device", blocks, remark];
  });
  const kinds = { arguments: BLUE, "results and temporaries": GREEN };
  return [lanes(rows), legend(kinds)];
}
