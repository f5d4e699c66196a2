// A command that makes one call through the library that its input names.
// Without a `url` it goes where the library's own variable points.
import { readFileSync } from "node:fs";

const order = JSON.parse(readFileSync(0, "utf8"));
const { client, url, wait = 30, key = "made-up-key", logged, caught } = order;
const timeout = 1000 * wait;
const request = { model: "test-1", max_tokens: 9, messages: [{ role: "user", content: "Hello" }] };
const options = { baseURL: url, apiKey: key ?? undefined, maxRetries: 0, timeout };

const clients = {
  async openai() {
    const { OpenAI } = await import("openai");
    await new OpenAI(options).chat.completions.create(request);
  },
  async anthropic() {
    const { Anthropic } = await import("@anthropic-ai/sdk");
    await new Anthropic(options).messages.create(request);
  },
  async genai() {
    const { GoogleGenAI } = await import("@google/genai");
    const genai = new GoogleGenAI({ apiKey: key, httpOptions: { baseUrl: url, timeout } });
    await genai.models.generateContent({ model: "test-1", contents: "Hello" });
  },
  async aws() {
    const { BedrockRuntime } = await import("@aws-sdk/client-bedrock-runtime");
    const { NodeHttpHandler } = await import("@smithy/node-http-handler");
    const bedrock = new BedrockRuntime({
      endpoint: url,
      region: "us-east-1",
      credentials: { accessKeyId: key, secretAccessKey: key },
      maxAttempts: 1,
      // The default speaks HTTP/2, and the tests' server does not.
      requestHandler: new NodeHttpHandler({ requestTimeout: timeout, throwOnRequestTimeout: true }),
    });
    await bedrock.converse({ modelId: "test-1", messages: [] });
  },
  async fetch() {
    const reply = await fetch(url, { method: "POST", signal: AbortSignal.timeout(timeout) });
    if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
    await reply.text();
  },
};

try {
  await clients[client]();
  console.log("yes");
} catch (error) {
  if (caught) console.log("sorry");
  else if (!logged) throw error;
  else {
    console.error("The agent failed:", error);
    process.exitCode = 1;
  }
}
