const toBase64 = (data: string | Uint8Array): string => Buffer.from(data).toString("base64");

/** A client of the benchmark's etcd, through its JSON gateway. Bulk operations bypass the API server. */
export class Etcd {
  readonly #url: string;

  constructor(url: string) {
    this.#url = url;
  }

  async get(key: string): Promise<Uint8Array> {
    const { kvs } = await this.#call<{ kvs: [{ value: string }] }>("range", { key: toBase64(key) });
    return Buffer.from(kvs[0].value, "base64");
  }

  /** Writes `entries` in one transaction, which etcd limits to 128 operations. */
  async put(entries: readonly (readonly [key: string, value: Uint8Array])[]): Promise<void> {
    const success = entries.map(([key, value]) => ({
      requestPut: { key: toBase64(key), value: toBase64(value) },
    }));
    await this.#call("txn", { success });
  }

  async delete(key: string): Promise<void> {
    await this.#call("deleterange", { key: toBase64(key) });
  }

  async deletePrefix(prefix: string): Promise<void> {
    await this.#call("deleterange", { key: toBase64(prefix), range_end: toBase64(`${prefix}~`) });
  }

  /** Discards all history, which would otherwise exceed etcd's quota. */
  async compact(): Promise<void> {
    const write = { key: toBase64("/bench/compacted") };
    const { header } = await this.#call<{ header: { revision: string } }>("put", write);
    await this.#call("compaction", { revision: header.revision, physical: true });
  }

  async #call<Result>(method: string, request: object): Promise<Result> {
    const response = await fetch(`${this.#url}/v3/kv/${method}`, {
      method: "POST",
      body: JSON.stringify(request),
    });
    if (!response.ok) throw new Error(`etcd ${method} failed: ${await response.text()}`);
    return (await response.json()) as Result;
  }
}
