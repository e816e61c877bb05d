import { getStoredBytes, type Published } from "../../api/published.ts";
import { isContentRejected } from "../../client/errors.ts";
import { decodeObject, encodeObject, serializeRoutes } from "../../planner/decoded-object.ts";
import { PartialWrite, type RejectedChanges } from "../../planner/partial-write.ts";
import type { Write } from "../../planner/writes.ts";
import { hashString } from "../../util/hash.ts";
import { getErrorMessage } from "../../util/logger.ts";
import type { WriteResult } from "../protocol.ts";
import type { SyncState } from "../tracker/sync-state.ts";
import { findAcceptedPart } from "./bisect.ts";

/** What is sent in place of a write that admission rejects. */
export interface ReducedWrite {
  readonly object: Uint8Array;
  readonly leftOut: RejectedChanges;
  readonly cause: string;
}

interface AdmissionClient {
  /** The cached object with the write's name. */
  readonly cached: Published | undefined;
  send(write: Write, reduced?: ReducedWrite): Promise<WriteResult>;
  /** Rejects if a write of `object` would fail. */
  dryRun(object: Uint8Array): Promise<void>;
  shouldYield(): boolean;
}

type Rejection = Omit<ReducedWrite, "object">;
type FailedResult = Extract<WriteResult, { error: unknown }>;

/** Sends `write`. If admission rejects it, sends the largest part that admission accepts. */
export async function sendAdmitted(
  write: Write,
  state: SyncState,
  client: AdmissionClient,
): Promise<WriteResult> {
  const retry = state.admissionRetries.get(write.name);
  const rejection = retry?.type === "refused" ? retry : undefined;
  const isRetry = rejection?.isDue === true && rejection.leftOut.isComplete;
  const { cached } = client;
  // A reduced write can only be built on the version that `write` is conditional on.
  const isCurrent = (cached?.resourceVersion ?? "") === (write.base?.resourceVersion ?? "");
  const buildPartialWrite = (object: Uint8Array) =>
    new PartialWrite(write.kind, object, cached && getStoredBytes(cached));

  const objectToReduce = rejection && !isRetry && isCurrent && write.object;
  const reduced = objectToReduce ? omitRejected(buildPartialWrite(objectToReduce), rejection) : undefined;
  const result = await client.send(write, reduced);
  if (!isRejected(result) || !isCurrent) return result;
  if (!write.object) return writeEmptyObject(result, cached as Published, client);

  const partialWrite = buildPartialWrite(write.object);
  const { retainableEntries, withdrawals, desired, storedHeader } = partialWrite;
  const leftOut = partialWrite.getRepeatedRejections(rejection?.leftOut);
  const cause = getErrorMessage(result.error);
  // Excludes the withdrawals that our previous write already sent, even if a mutating webhook reverted them.
  const hasNewWithdrawal =
    partialWrite.hasWithdrawal &&
    (!cached?.stored || new PartialWrite(write.kind, write.object, cached.bytes).hasWithdrawal);
  if (hasNewWithdrawal && (storedHeader || partialWrite.getChanges().length > withdrawals.length)) {
    const object = partialWrite.encode(storedHeader ?? desired, [...retainableEntries, ...withdrawals]);
    const reduced = { object, leftOut: { ...leftOut, isComplete: false }, cause };
    const withdrawal = await client.send(write, reduced);
    if (!isRejected(withdrawal)) return withdrawal;
  }

  const routesHash = hashString(serializeRoutes(desired));
  const backoffs = state.objectBackoffs.filter(({ name }) => name === write.name);
  if (backoffs.some((backoff) => backoff.routesHash === routesHash)) return result;
  const isAccepted = (object: Uint8Array): Promise<boolean> =>
    client.dryRun(object).then(
      () => true,
      (error: unknown) => (isContentRejected(error) ? false : Promise.reject(error)),
    );
  // A failed dry run changes nothing, so its error is left for the retry of the write.
  const accepted = await findAcceptedPart({
    partialWrite,
    knownRejected: leftOut,
    isRetry,
    isWithdrawal: partialWrite.hasWithdrawalExcept(write.edit?.relocatedAddresses ?? []),
    isAccepted,
    shouldYield: client.shouldYield,
  }).catch(() => "interrupted" as const);
  if (accepted === "interrupted") return result;
  // If the dry runs reject nothing, the rejection may be transient, and the write is repeated unchanged.
  if (accepted?.leftOut.isComplete && accepted.leftOut.entries.size === 0 && !accepted.leftOut.header)
    return result;
  const lastResult = accepted ? await client.send(write, { ...accepted, cause }) : result;
  return isRejected(lastResult) ? { ...lastResult, rejectedRoutesHash: routesHash } : lastResult;
}

/** Returns the write without the parts that admission rejected before, or undefined if it contains none. */
function omitRejected(partialWrite: PartialWrite, rejection: Rejection): ReducedWrite | undefined {
  const leftOut = partialWrite.getRepeatedRejections(rejection.leftOut);
  if (leftOut.entries.size === 0 && !leftOut.header) return undefined;
  const header = (leftOut.header && partialWrite.storedHeader) ?? partialWrite.desired;
  const changes = partialWrite.getChanges(header).filter(([id]) => !leftOut.entries.has(id));
  const object = partialWrite.encode(header, [...partialWrite.retainableEntries, ...changes]);
  return { object, leftOut, cause: rejection.cause };
}

/** Empties an object whose deletion admission rejects, so that it stops routing. */
async function writeEmptyObject(
  deleteResult: FailedResult,
  base: Published,
  client: AdmissionClient,
): Promise<WriteResult> {
  const { write } = deleteResult;
  const { kind, name } = write;
  const stored = decodeObject(kind, getStoredBytes(base));
  if (stored.entries.size === 0) return { ...deleteResult, rejectedRoutesHash: 0 };
  const object = encodeObject(kind, { ...stored, entries: new Map() });
  const result = await client.send({ kind, verb: "update", name, base, object });
  return result.type === "done" ? deleteResult : { ...result, write };
}

function isRejected(result: WriteResult): result is FailedResult {
  return result.type === "failed" && isContentRejected(result.error);
}
