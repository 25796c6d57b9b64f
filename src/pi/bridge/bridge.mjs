// The one extension that pis loads into Pi. It registers what the launcher offers and forwards
// calls both ways; protocol.rs defines them. It imports only Node's own modules, so that Pi has
// nothing to compile.

import { existsSync } from "node:fs";
import { connect } from "node:net";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

/**
 * @import { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent"
 * @typedef {{ pi: ExtensionAPI, ctx: ExtensionContext, ended: AbortController }} Session
 * @typedef {{ name: string, description: string, parameters: any }} Tool
 * @typedef {{ name: string, description: string | null }} Command
 * @typedef {{ tools: Tool[], commands: Command[], checks_tools: boolean, checks_requests: boolean }} Offer
 * @typedef {{ status: Record<string, string | null>, widget: string[] }} Screen
 * @typedef {{ Ok: unknown } | { Err: string }} Result
 */

const RECORD_BYTES = 4 << 20;
const MESSAGE_CHARACTERS = 50_000;
const LINES_IN_A_WIDGET = 10;
const ENTER = /^(\x1b?[\r\n]|\x1b\[(13|57414)(;\d+(:1)?)?u)$/;

// With this variable at 1, Node starts by loading an HTTP client for `fetch` that Pi then replaces.
// So it is set only now, for Pi's children, and the rest of its effect is made here.
if (process.env.NODE_USE_ENV_PROXY === "bridge") {
  process.env.NODE_USE_ENV_PROXY = "1";
  const options = { keepAlive: true, timeout: 5000, proxyEnv: process.env };
  // An `import` of these would load that client too.
  for (const client of [process.getBuiltinModule("node:http"), process.getBuiltinModule("node:https")])
    client.globalAgent = new client.Agent(options);
}

/** The connection to the launcher. It outlives the sessions, each of which loads this file anew. */
class Link {
  /** @type {Session | undefined} */ session;
  /** @type {Screen} */ screen = { status: {}, widget: [] };
  widgetsShown = 0;
  woken = false;
  /** @type {(() => void)[]} */ awaitingSession = [];
  /** @type {Map<number, (result: Result) => void>} */ #asked = new Map();
  /** @type {Map<number, AbortController>} */ #answering = new Map();
  #nextId = 0;
  #socket;

  /** @param {string} address A socket's path, or the broker's port. */
  constructor(address) {
    let inHead = !address.startsWith("/");
    const [host, port] = address.split(":");
    const socket = inHead ? connect({ host, port: Number(port), noDelay: true }) : connect(address);
    this.#socket = socket;
    this.ready = new Promise((ready) => {
      if (inHead) socket.write("CONNECT pis.internal:1 HTTP/1.1\r\n\r\n");
      else ready(undefined);
      let partial = "";
      socket.setEncoding("utf8").on("data", (chunk) => {
        const lines = String(chunk).split("\n");
        lines[0] = partial + lines[0];
        partial = lines.pop() ?? "";
        for (const line of lines) {
          if (!inHead) this.#receive(JSON.parse(line));
          else if (line === "\r") ready((inHead = false));
        }
      });
      socket
        .on("error", () => {})
        .on("close", () => {
          ready(undefined);
          for (const settle of this.#asked.values()) settle({ Err: "the connection to pis was lost" });
        });
    });
  }

  /**
   * @param {object} call
   * @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  ask(call, signal) {
    const id = this.#nextId++;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      this.#send({ call: { id, call } });
      const cancel = () => {
        this.#asked.get(id)?.({ Err: "aborted" });
        if (this.#socket.writable) this.#send({ cancel: { id } });
      };
      signal?.addEventListener("abort", cancel);
      this.#socket.ref();
      this.#asked.set(id, (result) => {
        signal?.removeEventListener("abort", cancel);
        this.#asked.delete(id);
        // An idle connection must not keep Pi from exiting.
        if (this.#asked.size === 0) this.#socket.unref();
        "Ok" in result ? resolve(result.Ok) : reject(new Error(result.Err));
      });
    });
  }

  /** @param {object | string} event */
  tell(event) {
    if (this.#socket.writable) this.#send({ call: { id: null, call: { event } } });
  }

  /** @param {object} record */
  #send(record) {
    const line = Buffer.from(`${JSON.stringify(record)}\n`);
    if (!this.#socket.writable) throw new Error("the connection to pis was lost");
    if (line.length > RECORD_BYTES) throw new Error("this is larger than the limit of 4 MiB");
    this.#socket.write(line);
  }

  /** @param {any} record */
  #receive({ call, cancel, reply }) {
    if (reply) this.#asked.get(reply.id)?.(reply.result);
    if (cancel) this.#answering.get(cancel.id)?.abort();
    if (call) this.#answer(call.id, call.call).catch(() => {});
  }

  /**
   * @param {number | null} id
   * @param {object} call
   */
  async #answer(id, call) {
    const [[name, input]] = Object.entries(call);
    const cancelled = new AbortController();
    if (id !== null) this.#answering.set(id, cancelled);
    try {
      while (!this.session)
        await new Promise((started) => this.awaitingSession.push(() => started(undefined)));
      const signal = AbortSignal.any([cancelled.signal, this.session.ended.signal]);
      const Ok = (await ANSWERS[name](input, this.session, this, signal)) ?? null;
      if (id !== null) this.#send({ reply: { id, result: { Ok } } });
    } catch (error) {
      if (id !== null) this.#send({ reply: { id, result: { Err: reason(error) } } });
    } finally {
      if (id !== null) this.#answering.delete(id);
    }
  }
}

/** @type {Record<string, (input: any, session: Session, link: Link, signal: AbortSignal) => unknown>} */
const ANSWERS = {
  show(screen, { ctx }, link) {
    link.screen = screen;
    show(ctx, link);
  },
  notify: ({ level, text }, { ctx }) => notify(ctx, text, level),
  async confirm({ title, text }, { ctx }, _link, signal) {
    if (!ctx.hasUI) throw new Error("there is nobody to ask in print mode");
    const pages = ctx.mode === "tui" ? paginate(text) : [text];
    for (const [index, page] of pages.entries()) {
      const heading = pages.length > 1 ? `${title} (${index + 1} of ${pages.length})` : title;
      // "No" comes first, so that an Enter meant for the editor agrees to nothing.
      const options = ["No", index + 1 < pages.length ? "Read on" : "Yes"];
      const choice = await ctx.ui.select(`${heading}\n\n${page}`, options, {
        signal,
        blockedKind: "permission",
      });
      if (signal.aborted) throw new Error("the session ended before there was an answer");
      if (choice === undefined && ctx.mode !== "tui") throw new Error("there is nobody to ask in RPC mode");
      if (choice !== options[1]) return false;
    }
    return true;
  },
  wake(_input, _session, link) {
    link.woken = true;
    return deliverIfIdle(link, true);
  },
  selection: (_input, session) => selection(session),
  async select({ provider, model, thinking }, session) {
    const found = session.ctx.modelRegistry.find(provider, model);
    if (found && (await session.pi.setModel(found)) && thinking) session.pi.setThinkingLevel(thinking);
    return selection(session);
  },
  history({ skip, limit, bytes }, { ctx }) {
    const projection = /** @type {any[]} */ (ctx.sessionManager.buildSessionProjection().messages);
    const all = projection.filter((message) => message.role !== "system" && !message.excludeFromContext);
    const messages = [];
    let start = Math.max(all.length - skip, 0);
    for (; start > 0 && messages.length < limit; start--) {
      const message = plain(all[start - 1]);
      bytes -= Buffer.byteLength(JSON.stringify(message));
      if (bytes < 0) break;
      messages.push(message);
    }
    const earlier_turns = all.slice(0, start).filter(startsTurn).length;
    return { messages: messages.reverse(), total: all.length, earlier_turns, busy: !ctx.isIdle() };
  },
};

/** @param {unknown} error */
const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {{ role: string }} message */
const startsTurn = ({ role }) => role !== "assistant" && role !== "toolResult";

/** @param {any} message Reduced here, so that reasoning and image data never leave this Pi. */
function plain(message) {
  const content = message.content ?? message.summary ?? `$ ${message.command}\n${message.output}`;
  const blocks = /** @type {any[]} */ (Array.isArray(content) ? content : [{ type: "text", text: content }]);
  const parts = blocks
    .filter((block) => block.type !== "thinking")
    .map((block) => {
      if (block.type === "toolCall") return `[calls ${block.name} ${JSON.stringify(block.arguments)}]`;
      return block.type === "text" ? block.text : `[${block.type} omitted]`;
    });
  let text = [...parts, ...(message.errorMessage ? [`[failed: ${message.errorMessage}]`] : [])].join("\n");
  const [excess, half] = [text.length - MESSAGE_CHARACTERS, MESSAGE_CHARACTERS / 2];
  if (excess > 0) text = `${text.slice(0, half)}\n[${excess} characters omitted]\n${text.slice(-half)}`;
  return { role: message.role, starts_turn: startsTurn(message), text };
}

/** @param {string} text A dialog does not scroll, and nobody should agree to what they could not see. */
function paginate(text) {
  const { rows = 24, columns = 80 } = process.stdout;
  const height = Math.max(Math.floor(rows / 2) - 6, 3);
  const lines = text
    .replaceAll("\t", "  ")
    .split("\n")
    .flatMap((line) => {
      const hasWide = /[\u1100-\u11ff\u2600-\u{10ffff}]/u.test(line);
      const width = Math.max(Math.floor((columns - 4) / (hasWide ? 2 : 1)), 1);
      return line.match(new RegExp(`.{1,${width}}(?: |$)|.{1,${width}}`, "gsu")) ?? [""];
    });
  const page = (/** @type {number} */ index) => lines.slice(index * height, (index + 1) * height).join("\n");
  return Array.from({ length: Math.ceil(lines.length / height) }, (_, index) => page(index));
}

/** @param {Session} session */
function selection({ pi, ctx: { model, modelRegistry } }) {
  return {
    route: model ? { provider: model.provider, model: model.id, thinking: pi.getThinkingLevel() } : null,
    available: modelRegistry
      .getAvailable()
      .some(({ provider, id }) => provider === model?.provider && id === model.id),
  };
}

/**
 * @param {ExtensionContext} ctx
 * @param {string} text
 * @param {"info" | "warning" | "error"} level
 */
function notify(ctx, text, level) {
  if (ctx.hasUI) ctx.ui.notify(text, level);
  else process.stderr.write(`pis: ${text}\n`);
}

/**
 * @param {ExtensionContext} ctx
 * @param {Link} link
 */
function show(ctx, link) {
  if (ctx.mode !== "tui") return;
  const { status, widget } = link.screen;
  for (const [key, text] of Object.entries(status)) ctx.ui.setStatus(key, text ?? undefined);
  const needed = Math.ceil(widget.length / LINES_IN_A_WIDGET);
  for (let index = 0; index < Math.max(needed, link.widgetsShown); index++) {
    const lines = widget.slice(index * LINES_IN_A_WIDGET, (index + 1) * LINES_IN_A_WIDGET);
    ctx.ui.setWidget(`pis-${index}`, index < needed ? lines : undefined);
  }
  link.widgetsShown = needed;
}

/**
 * @param {Link} link
 * @param {boolean} triggerTurn
 */
async function deliver(link, triggerTurn) {
  link.woken = false;
  for (const { id, text } of await link.ask({ follow_ups: {} })) {
    const message = { customType: "pis", content: text, display: true, details: { id } };
    link.session?.pi.sendMessage(message, { deliverAs: "followUp", triggerTurn });
    // Pi stores such a message at once, and tells no extension.
    if (link.session && !triggerTurn) link.tell({ delivered: { id } });
  }
}

/**
 * @param {Link} link
 * @param {boolean} triggerTurn
 */
async function deliverIfIdle(link, triggerTurn) {
  // Without an interface, Pi is idle only before its prompt and on its way out.
  const ctx = link.session?.ctx;
  if (link.woken && ctx?.hasUI && ctx.isIdle()) await deliver(link, triggerTurn);
}

/**
 * The file that a tool's `path` names, by Pi's rules.
 * @param {unknown} path
 * @param {string} cwd
 */
function toolPath(path, cwd) {
  if (typeof path !== "string") return null;
  return resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : path.replace(/^~(?=\/|$)/, homedir));
}

/**
 * Pi's terminal interface runs its own commands before any extension's, so catch them at the key.
 * @param {ExtensionContext} ctx
 * @param {string[]} names
 * @param {(name: string, args: string, ctx: ExtensionContext) => unknown} run
 */
function replaceCommands(ctx, names, run) {
  ctx.ui.onTerminalInput((key) => {
    const [, name, args] = (ENTER.test(key) && /^\s*\/(\S+)(.*)$/s.exec(ctx.ui.getEditorText())) || [];
    if (!names.includes(name)) return undefined;
    ctx.ui.setEditorText("");
    run(name, args, ctx);
    return { consume: true };
  });
  // Choosing one from the menu would go round that key.
  ctx.ui.addAutocompleteProvider((provider) =>
    Object.assign(Object.create(provider), {
      /** @type {typeof provider.getSuggestions} */
      async getSuggestions(...query) {
        const found = await provider.getSuggestions(...query);
        if (!found?.prefix.startsWith("/")) return found;
        return { ...found, items: found.items.filter(({ value }) => !names.includes(value)) };
      },
    }),
  );
}

/**
 * Pi's last words to a terminal are a bare `pi` command, which would resume with no sandbox.
 * @param {ExtensionContext} ctx
 */
function replaceResumeHint({ sessionManager: manager }) {
  const start = process.env.PIS_RESUME;
  if (start && process.stdout.isTTY && existsSync(manager.getSessionFile() ?? "")) {
    const hint = `To resume this session:\n${start} --session ${manager.getSessionId()}\n`;
    process.once("exit", () => process.stdout.write(hint));
  }
  process.stdout.isTTY = false;
}

/** @param {ExtensionAPI} pi */
export default async function bridge(pi) {
  const shared = /** @type {Record<symbol, Link>} */ (/** @type {unknown} */ (globalThis));
  const link = (shared[Symbol.for("pis.bridge")] ??= new Link(process.env.PIS_CHANNEL ?? "/"));
  await link.ready;
  /** @type {Offer} */
  const offer = await link.ask({ offer: {} });

  /** @type {Parameters<typeof replaceCommands>[2]} */
  const command = (name, args, ctx) =>
    link.ask({ command: { name, args } }).then(
      (text) => text && notify(ctx, text, "info"),
      (error) => notify(ctx, reason(error), "error"),
    );
  for (const { name, description } of offer.commands) {
    if (description)
      pi.registerCommand(name, {
        description,
        handler: async (args, ctx) => void (await command(name, args, ctx)),
      });
  }
  for (const tool of offer.tools) {
    pi.registerTool({
      ...tool,
      label: tool.name,
      async execute(_id, input, signal) {
        const text = await link.ask({ tool: { name: tool.name, input } }, signal);
        return { content: [{ type: "text", text }], details: {} };
      },
    });
  }

  // A sandbox can write any directory into a session's header. Resuming it must not load code from there.
  pi.on("project_trust", ({ cwd }) => ({ trusted: cwd === process.env.PIS_PROJECT ? "undecided" : "no" }));

  pi.on("session_start", async ({ reason }, ctx) => {
    link.session = { pi, ctx, ended: new AbortController() };
    const { sessionManager: manager, mode } = ctx;
    link.tell({ started: { id: manager.getSessionId(), file: manager.getSessionFile(), reason, mode } });
    show(ctx, link);
    const replaced = offer.commands.filter(({ description }) => !description).map(({ name }) => name);
    if (mode === "tui" && replaced.length > 0) replaceCommands(ctx, replaced, command);
    for (const started of link.awaitingSession.splice(0)) started();
    // Some things end without an event: a compaction, a reload.
    const retry = setInterval(() => deliverIfIdle(link, true).catch(() => {}), 500).unref();
    link.session.ended.signal.addEventListener("abort", () => clearInterval(retry));
  });
  pi.on("session_shutdown", ({ reason }, ctx) => {
    if (reason === "quit" && ctx.mode === "tui") replaceResumeHint(ctx);
    link.tell("ended");
    link.session?.ended.abort();
    link.session = undefined;
  });
  pi.on("model_select", () => link.tell("model_changed"));
  pi.on("thinking_level_select", () => link.tell("model_changed"));
  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") {
      link.tell({
        replied: { tokens: Math.round(message.usage.totalTokens) || 0, cost: message.usage.cost.total || 0 },
      });
    } else if (message.role === "custom" && message.customType === "pis") {
      link.tell({ delivered: { id: String(Object(message.details).id) } });
    }
  });
  pi.on("before_agent_start", async ({ systemPromptOptions }) => {
    const texts = await link.ask({ prompt: {} });
    if (texts.length > 0) systemPromptOptions.sections.pis = texts.join("\n\n");
  });
  pi.on("agent_before_settle", async () => {
    if (link.woken) await deliver(link, true);
  });
  // After Escape the message is kept, but Pi stays stopped.
  pi.on("agent_settled", ({ aborted }) => deliverIfIdle(link, !aborted));

  if (offer.checks_tools) {
    pi.on("tool_call", ({ toolName: name, input }, { cwd, signal }) =>
      link.ask({ before_tool: { name, path: toolPath(Object(input).path, cwd) } }, signal).then(
        () => undefined,
        (error) => ({ block: true, reason: reason(error) }),
      ),
    );
    pi.on("user_bash", () =>
      link.ask({ before_tool: { name: "!", path: null } }).then(
        () => undefined,
        (error) => ({ result: { output: reason(error), exitCode: 126, cancelled: false, truncated: false } }),
      ),
    );
  }
  if (offer.checks_requests) {
    pi.on("context", async ({ messages }, ctx) => {
      try {
        const { contextWindow: context_window = 0, maxTokens: max_output = 0 } = ctx.model ?? {};
        const own_bytes = Buffer.byteLength(
          ctx.getSystemPrompt() + JSON.stringify(messages.map((m) => Object(m).content ?? m)),
        );
        /** @type {string[]} */
        const texts = await link.ask(
          { before_request: { context_window, max_output, own_bytes } },
          ctx.signal,
        );
        const added = texts.map((content) => ({
          role: /** @type {const} */ ("user"),
          content,
          timestamp: Date.now(),
        }));
        return { messages: [...added, ...messages] };
      } catch (error) {
        // Throwing would still send the request.
        if (!ctx.signal?.aborted) notify(ctx, reason(error), "error");
        return ctx.abort();
      }
    });
  }
}
