// Just enough WebGL to show one mesh and turn it by dragging.

const VERTEX = `#version 300 es
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in float part;
uniform float yaw, aspect;
uniform bool byPart;
out vec3 colour;
void main() {
  mat3 turn = mat3(cos(yaw), 0, -sin(yaw), 0, 1, 0, sin(yaw), 0, cos(yaw));
  vec3 seen = turn * position, facing = turn * normal;
  vec3 paint = byPart ? 0.65 + 0.3 * cos(2.4 * part + vec3(0, 2.1, 4.2)) : vec3(0.86, 0.72, 0.62);
  float light = 0.7 * max(dot(facing, vec3(0.45, 0.55, 0.7)), 0.0) + 0.2 * max(dot(facing, vec3(-0.8, 0, 0.6)), 0.0);
  colour = paint * (0.3 + light);
  gl_Position = vec4(seen.x / aspect, seen.y + 0.07, -0.3 * seen.z, 1.25 - 0.25 * seen.z);
}`;
const FRAGMENT = `#version 300 es
precision mediump float;
in vec3 colour;
out vec4 pixel;
void main() { pixel = vec4(colour, 1); }`;

/** A function that shows a result of `mesh` on `canvas`, in one colour or in one for each part. */
export function painter(canvas) {
  const gl = canvas.getContext("webgl2");
  if (!gl) throw new Error("This browser has no WebGL 2");
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.DEPTH_TEST);
  gl.enable(gl.CULL_FACE);
  gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
  const buffers = [3, 3, 1].map((width, location) => {
    const buffer = gl.createBuffer();
    gl.bindBuffer(gl.ARRAY_BUFFER, buffer);
    gl.vertexAttribPointer(location, width, gl.FLOAT, false, 0, 0);
    gl.enableVertexAttribArray(location);
    return buffer;
  });
  let yaw = -0.4, count = 0;

  function draw() {
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.uniform1f(gl.getUniformLocation(program, "yaw"), yaw);
    gl.uniform1f(gl.getUniformLocation(program, "aspect"), canvas.width / canvas.height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (count) gl.drawElements(gl.TRIANGLES, count, gl.UNSIGNED_INT, 0);
  }

  addEventListener("resize", draw);
  canvas.onpointermove = event => {
    if (!event.buttons) return;
    yaw += 0.01 * event.movementX;
    draw();
  };
  return ({ positions, normals, parts, triangles }, byPart) => {
    [positions, normals, parts].forEach((values, location) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, buffers[location]);
      gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
    });
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, triangles, gl.STATIC_DRAW);
    gl.uniform1i(gl.getUniformLocation(program, "byPart"), byPart);
    count = triangles.length;
    draw();
  };
}
