// Reads lines of "URL UPLOAD", and prints what fetch makes of each response.
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const [url, size] = line.split(" ");
  const upload = Number(size) > 0 ? { method: "POST", body: new Uint8Array(Number(size)) } : {};
  const response = await fetch(url, { ...upload, signal: AbortSignal.timeout(20_000) });
  console.log(
    JSON.stringify({
      status: response.status,
      retry_after: response.headers.get("Retry-After") ?? "",
      refused: response.headers.get("Meshd-Refused") ?? "",
      body: await response.text(),
    }),
  );
}
