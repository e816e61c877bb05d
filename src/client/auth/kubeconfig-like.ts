/** A `KubeConfig` from any 1.x version of @kubernetes/client-node. It is read once and never mutated. */
export interface KubeConfigLike {
  readonly clusters: readonly { readonly name: string; readonly server: string }[];
  readonly users: readonly { readonly name: string }[];
  readonly contexts: readonly { readonly name: string; readonly cluster: string }[];
  readonly currentContext: string;
  applyToHTTPSOptions(options: never): Promise<void>;
}
