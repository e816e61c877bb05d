import { type Logger, silentLogger } from "../util/logger.ts";

/** Prints warnings from the API server and exec plugins to standard error, as kubectl does. */
export const warningLogger: Logger = {
  ...silentLogger,
  warn: (fields, message) => console.error(`slicekeeper: ${[message, ...Object.values(fields)].join(": ")}`),
};
