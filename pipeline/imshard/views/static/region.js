// Choose a part of the query by pointer or by keyboard. A box is [x, y, width, height], in shares of the picture.

const LEAST = 0.04;
const STEP = 0.05;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export function place(frame, box) {
  const [left, top, width, height] = box.map((share) => `${100 * share}%`);
  Object.assign(frame.style, { left, top, width, height });
}

/** Calls `choose` with a box or null. Returns a function that shows a box without choosing it. */
export function regionPicker(stage, frame, choose) {
  let box = null;
  let start = null;

  function show(shown) {
    box = shown;
    frame.hidden = !box;
    if (box) place(frame, box);
  }

  function pointOf(event) {
    const { left, top, width, height } = stage.getBoundingClientRect();
    return [clamp((event.clientX - left) / width, 0, 1), clamp((event.clientY - top) / height, 0, 1)];
  }

  stage.onpointerdown = (event) => {
    start = pointOf(event);
    stage.setPointerCapture(event.pointerId);
    show(null);
  };
  stage.onpointermove = (event) => {
    if (!start) return;
    const [x, y] = pointOf(event);
    show([Math.min(x, start[0]), Math.min(y, start[1]), Math.abs(x - start[0]), Math.abs(y - start[1])]);
  };
  stage.onpointerup = stage.onpointercancel = () => {
    if (!start) return;
    start = null;
    choose(box && Math.min(box[2], box[3]) >= LEAST ? box : null);
  };
  stage.onkeydown = (event) => {
    if (event.key === "Enter" || event.key === "Escape") return choose(event.key === "Enter" ? box : null);
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [across, down] = ARROWS[event.key].map((sign) => sign * STEP);
    const [x, y, width, height] = box ?? [0.25, 0.25, 0.5, 0.5];
    show(
      event.shiftKey
        ? [x, y, clamp(width + across, STEP, 1 - x), clamp(height + down, STEP, 1 - y)]
        : [clamp(x + across, 0, 1 - width), clamp(y + down, 0, 1 - height), width, height],
    );
  };
  return show;
}
