// Sends one prompt to several tenants. All that a server or model says is set as text, never HTML.

const element = (id) => document.getElementById(id);
const columns = [];
let sending = null; // the AbortController of the answers in progress

function make(tag, text = "") {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (element("key").value) headers.Authorization = `Bearer ${element("key").value}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  if (response.status === 401) element("unlock").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the answer was cut short");
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const part of parts) {
      if (part === "data: [DONE]") return;
      const event = JSON.parse(part.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

// A control for one request param, of its default's type, and the function that reads it.
function control(initial) {
  const input = make("input");
  switch (typeof initial) {
    case "boolean":
      Object.assign(input, { type: "checkbox", checked: initial });
      return [input, () => input.checked];
    case "number":
      Object.assign(input, { type: "number", step: "any", value: initial });
      return [input, () => (input.value === "" ? initial : input.valueAsNumber)];
    case "string":
      input.value = initial;
      return [input, () => input.value];
    default:
      input.value = JSON.stringify(initial);
      return [input, () => JSON.parse(input.value)];
  }
}

const short = (value) =>
  JSON.stringify(value, (_, each) =>
    typeof each === "number" && !Number.isInteger(each) ? Number(each.toPrecision(3)) : each,
  );

class Column {
  params = new Map();
  outputs = new Map();
  text = "";
  finished = false;

  constructor(name) {
    this.name = name;
    this.node = element("column").content.firstElementChild.cloneNode(true);
    this.part("name").textContent = name;
    this.part("remove").onclick = () => {
      columns.splice(columns.indexOf(this), 1);
      this.node.remove();
      markFirstDifference();
    };
    element("columns").append(this.node);
    this.describe().catch((error) => this.fail(error));
  }

  part(name) {
    return this.node.querySelector(`.${name}`);
  }

  fail(error) {
    if (error.name !== "AbortError") this.part("error").textContent = error.message;
  }

  async describe() {
    const model = await (await call(`v1/models/${encodeURIComponent(this.name)}`)).json();
    if (!model.abilities.includes("chat")) element("chat").checked = false;
    for (const [name, initial] of Object.entries(model.request_params)) {
      const [input, read] = control(initial);
      const label = make("label", `${name} `);
      label.append(input);
      this.part("params").append(label);
      this.params.set(name, read);
    }
  }

  async ask(path, request, signal) {
    for (const name of ["answer", "error", "outputs", "speed"]) this.part(name).replaceChildren();
    Object.assign(this, { text: "", finished: false, outputs: new Map() });
    const params = Object.fromEntries([...this.params].map(([name, read]) => [name, read()]));
    const start = performance.now();
    let first;
    const response = await call(path, { ...request, model: this.name, params }, signal);
    for await (const { choices, usage } of events(response)) {
      first ??= performance.now();
      choices.forEach((choice) => this.show(choice));
      const rate = (1000 * (usage.completion_tokens - 1)) / (performance.now() - first);
      const speeds = [`${usage.completion_tokens} tokens`, `first in ${Math.round(first - start)} ms`];
      if (Number.isFinite(rate) && rate > 0) speeds.push(`${Math.round(rate)} tokens/s`);
      this.part("speed").textContent = speeds.join(" · ");
    }
  }

  // With logprobs, each chunk has one token.
  show({ text, delta, logprobs, outputs = {}, finish_reason }) {
    const span = make("span", text ?? delta.content);
    const probability = Math.exp(logprobs?.token_logprobs?.[0] ?? logprobs?.content[0].logprob ?? 0);
    const notes = [`probability ${short(probability)}`];
    for (const [name, values] of Object.entries(outputs)) {
      if (!this.outputs.has(name)) {
        this.outputs.set(name, make("dd"));
        this.part("outputs").append(make("dt", name), this.outputs.get(name));
      }
      const shown = values.map(short).join(" ").slice(0, 200);
      this.outputs.get(name).append(`${shown} `);
      notes.push(`${name} ${shown}`);
    }
    if (span.textContent) {
      span.title = notes.join("\n");
      span.style.setProperty("--doubt", 1 - probability);
      span.dataset.end = (this.text += span.textContent).length;
      this.part("answer").append(span);
    }
    this.finished ||= Boolean(finish_reason);
    markFirstDifference();
  }
}

// The first character at which two answers differ, or one has ended and another goes on.
function firstDifference() {
  for (let at = 0; columns.some(({ text }) => at < text.length); at++) {
    const known = columns.filter(({ text, finished }) => at < text.length || finished);
    if (new Set(known.map(({ text }) => text[at])).size > 1) return at;
  }
  return Infinity;
}

function markFirstDifference() {
  const at = firstDifference();
  for (const column of columns) {
    column.part("differs")?.classList.remove("differs");
    const spans = [...column.part("answer").children];
    spans.find((span) => span.dataset.end > at)?.classList.add("differs");
  }
}

async function send() {
  const prompt = element("prompt").value;
  const number = (id) => (element(id).value === "" ? null : element(id).valueAsNumber);
  const [path, form] = element("chat").checked
    ? ["v1/chat/completions", { messages: [{ role: "user", content: prompt }], logprobs: true }]
    : ["v1/completions", { prompt, logprobs: 0 }];
  const request = {
    ...form,
    max_tokens: number("max-tokens"),
    temperature: number("temperature"),
    seed: number("seed"),
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
  sending = new AbortController();
  [element("send").disabled, element("stop").disabled] = [true, false];
  await Promise.all(
    columns.map((column) =>
      column.ask(path, request, sending.signal).catch((error) => column.fail(error)),
    ),
  );
  [element("send").disabled, element("stop").disabled] = [false, true];
}

async function listTenants() {
  try {
    const { data } = await (await call("v1/models")).json();
    const names = data.filter((model) => model.abilities.includes("generate")).map(({ id }) => id);
    element("problem").textContent = names.length ? "" : "No tenant here can generate text.";
    element("tenants").replaceChildren(...names.map((name) => new Option(name)));
    if (!columns.length) columns.push(...names.slice(0, 3).map((name) => new Column(name)));
  } catch (error) {
    element("problem").textContent = error.message;
  }
}

function onSubmit(id, action) {
  element(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

onSubmit("unlock", listTenants);
onSubmit("asking", send);
onSubmit("adding", () => {
  columns.push(new Column(element("tenant").value));
  element("tenant").value = "";
});
element("stop").onclick = () => sending.abort();
listTenants();
