// Uses every tool of `qalsh mcp` through the official TypeScript SDK, over both
// transports, on the oldest and newest revisions. typescript_test.go runs it.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { LATEST_PROTOCOL_VERSION, LoggingMessageNotificationSchema, SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";

const [binary, url, work] = process.argv.slice(2);

// The SDK also lists 2024-10-07, a draft from before the first published revision.
const oldest = "2024-11-05";
assert.ok(SUPPORTED_PROTOCOL_VERSIONS.includes(oldest));

const transports = {
  stdio: () => new StdioClientTransport({ command: binary, args: ["mcp"], env: process.env }),
  http: () =>
    new StreamableHTTPClientTransport(new URL(url), {
      requestInit: { headers: { Authorization: `Bearer ${process.env.QALSH_MCP_TOKEN}` } },
    }),
};

// The SDK always offers its newest revision, so the offer is changed on its way out.
async function connect(transport, revision) {
  const client = new Client({ name: "peer", version: "1" });
  const request = client.request.bind(client);
  client.request = async (message, ...rest) => {
    if (message.method !== "initialize") return request(message, ...rest);
    const result = await request({ ...message, params: { ...message.params, protocolVersion: revision } }, ...rest);
    assert.equal(result.protocolVersion, revision);
    return result;
  };
  await client.connect(transport);
  return client;
}

async function until(holds) {
  while (!holds()) await sleep(20);
}

async function exercise(client, name) {
  const call = async (tool, args, options) => {
    const result = await client.callTool({ name: tool, arguments: args }, undefined, options);
    return { ...result.structuredContent, text: result.content[0].text, isError: result.isError === true };
  };

  const { tools } = await client.listTools();
  assert.equal(tools.length, 8);
  for (const tool of tools) {
    const validate = new AjvJsonSchemaValidator().getValidator(tool.inputSchema);
    assert.equal(validate({}).valid, tool.name === "list_ssh_hosts");
  }
  assert.equal((await call("list_ssh_hosts")).hosts[0].name, "box");

  const first = await call("ssh_run_command", { command: `export TZ=${name}; echo hi; exit 3`, shell_id: "new" });
  assert.deepEqual([first.status, first.exit, first.stdout, first.isError], ["EXITED", 3, "hi\n", false]);
  assert.match(first.text, /^EXITED exit=3 /);
  const shell_id = first.shell_id;
  const run = (command, more, options) => call("ssh_run_command", { command, shell_id, ...more }, options);
  assert.equal((await run("echo $TZ")).stdout, `${name}\n`);

  const refused = await run("touch made");
  assert.ok(refused.isError && refused.text.includes(refused.refusal.message));

  const file = { path: `${name}.txt`, shell_id };
  const { hash } = await call("ssh_write_file", { ...file, content: "a\n" });
  await call("ssh_edit_file", { ...file, insert_after_line: 1, new_text: "é\n", hash });
  assert.equal((await call("ssh_read_file", file)).content, "1\ta\n2\té\n");
  assert.ok((await call("ssh_list_files", { path: work })).stdout.includes(file.path));
  await call("ssh_delete_file", file);
  assert.ok((await call("ssh_read_file", file)).isError);

  const notified = new Promise((resolve) => client.setNotificationHandler(LoggingMessageNotificationSchema, resolve));
  const job = await run(`sh -c 'until test -e ${name}.go; do sleep 0.05; done; echo done; exit 5'`, { async: true });
  assert.ok((await call("ssh_job", { action: "list" })).text.includes(job.job_id));
  writeFileSync(`${work}/${name}.go`, "");
  const { data } = (await notified).params;
  assert.deepEqual([data.job_id, data.exit, data.stdout], [job.job_id, 5, "done\n"]);
  assert.equal((await run("true")).ended_jobs[0].job_id, job.job_id);

  // The first report of progress is the cue to cancel.
  const cancel = new AbortController();
  const pidFile = `${work}/${name}.pid`;
  const pid = () => (existsSync(pidFile) ? readFileSync(pidFile, "utf8").trim() : "");
  const onprogress = () => pid() && cancel.abort();
  await assert.rejects(run(`sh -c 'echo $$ > ${pidFile}; exec sleep 600'`, {}, { signal: cancel.signal, onprogress }));
  assert.ok(cancel.signal.aborted);
  await until(() => !existsSync(`/proc/${pid()}`));
  assert.equal((await run("echo next")).stdout, "next\n");
}

setTimeout(() => assert.fail("the server did not answer in time"), 50_000).unref();
await Promise.all(
  Object.entries(transports).flatMap(([kind, transport]) =>
    [oldest, LATEST_PROTOCOL_VERSION].map(async (revision) => {
      const client = await connect(transport(), revision);
      await exercise(client, `${kind}-${revision}`);
      await client.close();
      console.log(kind, revision, "ok");
    }),
  ),
);
