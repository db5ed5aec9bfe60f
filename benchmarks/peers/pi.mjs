// pi through its SDK, with its own tools and a subagent tool that runs in the same process.

const [entry, id, prompt] = process.argv.slice(2);
const pi = await import(entry);

const authStorage = pi.AuthStorage.create();
const modelRegistry = pi.ModelRegistry.create(authStorage);
const resourceLoader = new pi.DefaultResourceLoader({ cwd: process.cwd(), agentDir: pi.getAgentDir() });
await resourceLoader.reload();

const model = {
  id,
  name: id,
  provider: "anthropic",
  api: "anthropic-messages",
  baseUrl: process.env.ANTHROPIC_BASE_URL,
  reasoning: false,
  input: ["text"],
  cost: { input: 2, output: 10, cacheRead: 0.2, cacheWrite: 2.5 },
  contextWindow: 1_000_000,
  maxTokens: 32_000,
};

async function converse(text, customTools) {
  const { session } = await pi.createAgentSession({ model, authStorage, modelRegistry, resourceLoader, customTools });
  await session.prompt(text);
  const words = session.messages.at(-1).content.filter((block) => block.type === "text");
  session.dispose();
  return words;
}

const subagent = pi.defineTool({
  name: "Agent",
  label: "Agent",
  description: "Runs a subagent, and returns its last words.",
  parameters: { type: "object", properties: { description: { type: "string" }, prompt: { type: "string" } } },
  execute: async (_id, given) => ({ content: await converse(given.prompt, []), details: {} }),
});

console.log(await converse(prompt, [subagent]));
