import { callGuarded } from "./guard.ts";
import { getErrorMessage, type Logger } from "./logger.ts";

/**
 * A typed event emitter. Unlike Node's EventEmitter, it logs a listener's exception or rejection instead of
 * propagating it, and `on` throws on an unknown event type.
 */
export class Emitter<Events> {
  readonly #listeners: ReadonlyMap<keyof Events, Set<(event: never) => void>>;
  readonly #logger: Logger;

  constructor(types: readonly (keyof Events)[], logger: Logger) {
    this.#listeners = new Map(types.map((type) => [type, new Set()]));
    this.#logger = logger;
  }

  readonly on = <Type extends keyof Events>(
    type: Type,
    listener: (event: Events[Type]) => void,
  ): (() => void) => {
    const listeners = this.#listeners.get(type);
    if (!listeners) {
      const knownTypes = [...this.#listeners.keys()].join(", ");
      throw new TypeError(`unknown event ${JSON.stringify(type)}: expected one of ${knownTypes}`);
    }
    listeners.add(listener);
    return () => void listeners.delete(listener);
  };

  readonly emit = <Type extends keyof Events>(type: Type, event: Events[Type]): void => {
    for (const listener of this.#listeners.get(type) ?? []) {
      callGuarded(
        () => listener(event as never),
        (error) => this.#logger.error({ event: type, error: getErrorMessage(error) }, "a listener threw"),
      );
    }
  };
}
