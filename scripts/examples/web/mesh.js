// The avatar's surface as triangles, by surface nets on a grid that is evaluated only near the skin.

const BLOCK = 4; // cells along a block's side
const FLESH = 0.35; // no skin is this many metres outside the box of the joints

function* cube([nx, ny, nz]) {
  for (let x = 0; x < nx; x++) for (let y = 0; y < ny; y++) for (let z = 0; z < nz; z++) yield [x, y, z];
}

/**
 * `field` maps a Float32Array of points to the outputs of sdf.onnx. The result has `positions` and `normals`
 * (three numbers a vertex, in metres), `parts` (one a vertex) and `triangles` (three indices each).
 */
export async function mesh(field, spacing) {
  const joints = (await field(new Float32Array(0))).joints.data;
  const along = [0, 1, 2].map(axis => joints.filter((_, index) => index % 3 === axis));
  const low = along.map(values => Math.min(...values) - FLESH);
  const blocks = along.map((values, axis) => Math.ceil((Math.max(...values) + FLESH - low[axis]) / (BLOCK * spacing)));
  const size = blocks.map(count => BLOCK * count + 1), stride = [size[1] * size[2], size[2], 1];
  const index = ([x, y, z]) => x * stride[0] + y * stride[1] + z;
  const place = (node, axis) => low[axis] + spacing * (Math.floor(node / stride[axis]) % size[axis]);
  const sample = nodes =>
    field(new Float32Array(3 * nodes.length).map((_, i) => place(nodes[Math.floor(i / 3)], i % 3)));

  // The skin can cross a block only if it is within half a diagonal of the block's centre.
  const firsts = Array.from(cube(blocks), block => BLOCK * index(block));
  const centres = (await sample(firsts.map(first => first + (BLOCK / 2) * index([1, 1, 1])))).sdf.data;
  const within = Array.from(cube([BLOCK + 1, BLOCK + 1, BLOCK + 1]), index), near = new Set();
  firsts.forEach((first, block) => {
    if (Math.abs(centres[block]) < BLOCK * spacing) for (const offset of within) near.add(first + offset);
  });
  const nodes = [...near], { sdf, part } = await sample(nodes);
  const grid = new Float32Array(size[0] * stride[0]).fill(NaN);
  nodes.forEach((node, i) => (grid[node] = sdf.data[i] || 1e-9));

  // A vertex in each cell that the skin crosses, at the mean of the crossings of its edges.
  const corners = [...cube([2, 2, 2])], offsets = corners.map(index);
  const positions = [], normals = [], parts = [], triangles = [], vertex = new Map();
  nodes.forEach((node, i) => {
    if (Math.abs(grid[node]) > 3 * spacing) return;
    const sum = [0, 0, 0], slope = [0, 0, 0];
    let crossings = 0;
    for (let corner = 0; corner < 8; corner++) for (let axis = 0; axis < 3; axis++) {
      if (corners[corner][axis]) continue;
      const start = grid[node + offsets[corner]], end = grid[node + offsets[corner] + stride[axis]];
      slope[axis] += end - start;
      if (!(start * end < 0)) continue;
      for (let k = 0; k < 3; k++) sum[k] += k === axis ? start / (start - end) : corners[corner][k];
      crossings++;
    }
    const length = Math.hypot(...slope);
    if (!crossings || !length) return;
    vertex.set(node, parts.length);
    positions.push(...sum.map((total, axis) => place(node, axis) + (spacing * total) / crossings));
    normals.push(...slope.map(value => value / length));
    parts.push(Number(part.data[i]));
  });

  // A quad joins the four cells around each edge that the skin crosses.
  for (const node of vertex.keys()) for (let axis = 0; axis < 3; axis++) {
    if (!(grid[node] * grid[node + stride[axis]] < 0)) continue;
    const u = stride[(axis + 1) % 3], v = stride[(axis + 2) % 3];
    const quad = [node, node - u, node - u - v, node - v].map(cell => vertex.get(cell));
    if (quad.includes(undefined)) continue;
    const [a, b, c, d] = grid[node] < 0 ? quad : quad.reverse();
    triangles.push(a, b, c, a, c, d);
  }
  return {
    positions: Float32Array.from(positions),
    normals: Float32Array.from(normals),
    parts: Float32Array.from(parts),
    triangles: Uint32Array.from(triangles),
  };
}
