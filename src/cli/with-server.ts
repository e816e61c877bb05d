import { type ApiServer, type ConnectOptions, connect } from "../client/rest-client.ts";
import { warningLogger } from "./warning-logger.ts";

/** Connects to the API server, calls `callback`, and closes the connection. */
export async function withServer<T>(
  { kubeconfig, context }: Pick<ConnectOptions, "kubeconfig" | "context">,
  callback: (server: ApiServer) => Promise<T>,
): Promise<T> {
  const server = await connect({ kubeconfig, context, logger: warningLogger, compress: true });
  return callback(server).finally(() => server.close());
}
