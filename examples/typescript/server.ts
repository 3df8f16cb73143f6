// A tiny app: `POST /` takes the callbacks, and `GET /?account=42&feature=sso` answers true or false.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { fill, may, receive } from "./cache.js";

const { PORT, SERVICE_URL = "", API_TOKEN = "", CALLBACK_SECRET = "" } = process.env;

createServer(async (request, reply) => {
  const query = new URLSearchParams(request.url?.split("?")[1]);
  if (request.method === "GET") return reply.end(`${may(query.get("account") ?? "", query.get("feature") ?? "")}`);
  try {
    receive(await text(request), request.headers as Record<string, string>, CALLBACK_SECRET);
  } catch {
    reply.statusCode = 400;
  }
  reply.end();
}).listen(Number(PORT), "127.0.0.1", () => fill(SERVICE_URL, API_TOKEN));
