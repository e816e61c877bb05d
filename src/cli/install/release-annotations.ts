import type { ApiServer } from "../../client/rest-client.ts";

/** What the last successful install or upgrade recorded on the release's ServiceAccount. */
export interface ReleaseAnnotations {
  /** The selector of the pods that write, as `NAMESPACE:LABELS`. Empty if the release has none. */
  readonly writerSelector: string | undefined;
  /** The flags that define the scope of those pods, separated by spaces. */
  readonly scopeArgs: string | undefined;
}

export async function readReleaseAnnotations(
  server: ApiServer,
  account: string,
): Promise<ReleaseAnnotations> {
  const path = `/api/v1/namespaces/${server.namespace}/serviceaccounts/${encodeURIComponent(account)}`;
  const { metadata } = await server.requestJson<{ metadata: { annotations?: Record<string, string> } }>(
    "GET",
    path,
  );
  const { "slicekeeper/writers": writerSelector, "slicekeeper/duties": scopeArgs } =
    metadata.annotations ?? {};
  return { writerSelector, scopeArgs };
}
