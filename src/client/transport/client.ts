import type { Exchange } from "./exchange.ts";

/** An HTTP/2 session or an HTTP/1.1 agent. */
export interface HttpClient {
  /** A draining client completes its in-flight requests and accepts no new ones. */
  readonly state: "open" | "draining" | "closed";
  readonly hasCapacity: boolean;
  send(exchange: Exchange): void;
  drain(): void;
  /** Closes the connections and fails the in-flight requests with `cause`. */
  close(cause: Error): void;
}

/** Callbacks from a client to its pool. */
export interface ClientEvents {
  /** Called when the client's `state` or `hasCapacity` may have changed. */
  onChange(): void;
  /** Called when the server refused the stream without processing it, so `exchange` is safe to resend. */
  onStreamRefused(exchange: Exchange): void;
}
