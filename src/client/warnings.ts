import type { Logger } from "../util/logger.ts";
import { sanitizeLine } from "../util/text.ts";

const WARNING_PATTERN = /299 \S+ "((?:[^"\\]|\\.)*)"/g;
/** Every Endpoints response has this warning. It is ignored, because slicekeeper must maintain Endpoints. */
const IGNORED_WARNING = /^v1 Endpoints is deprecated/;
/** Bounds the deduplication set, because a policy can emit a different warning for each object. */
const MAX_WARNINGS = 1000;

/** Returns a function that parses a Warning header and logs each distinct warning once. */
export function createWarningLogger(logger: Logger): (header: string) => void {
  const seen = new Set<string>();
  let lastHeader = "";
  return (header) => {
    if (header === lastHeader) return;
    lastHeader = header;
    for (const [, quoted = ""] of header.matchAll(WARNING_PATTERN)) {
      const warning = sanitizeLine(Buffer.from(quoted.replace(/\\(.)/g, "$1"), "latin1").toString());
      if (IGNORED_WARNING.test(warning) || seen.has(warning) || seen.size === MAX_WARNINGS) continue;
      seen.add(warning);
      logger.warn({ warning }, "the API server returned a warning");
    }
  };
}
