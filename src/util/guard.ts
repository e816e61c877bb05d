/** Calls `callback`, and passes its exception or the rejection of its promise to `onError`, which must not throw. */
export function callGuarded(callback: () => unknown, onError: (error: unknown) => void): void {
  try {
    const result = callback();
    if (result !== undefined) Promise.resolve(result).catch(onError);
  } catch (error) {
    onError(error);
  }
}
