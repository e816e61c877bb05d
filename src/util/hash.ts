/** 32-bit FNV-1a. Slice names and namespace shards depend on it, so it must never change. */
export function hashString(text: string): number {
  let state = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) state = Math.imul(state ^ text.charCodeAt(i), 0x01000193);
  return state >>> 0;
}

/** Returns the index in [0, `shardCount`) of the shard that owns `key`. */
export function getShardIndex(key: string, shardCount: number): number {
  // The low bits of FNV depend only on the low bits of the input, so the high bits are XORed in.
  const state = hashString(key);
  return ((state ^ (state >>> 16)) >>> 0) % shardCount;
}

/** A fixed number of shards, each of which owns the keys that hash to its index. */
export class Shards<T> {
  readonly all: readonly T[];

  constructor(shardCount: number, createShard: () => T) {
    this.all = Array.from({ length: shardCount }, createShard);
  }

  getShard(key: string): T {
    return this.all[getShardIndex(key, this.all.length)] as T;
  }
}
