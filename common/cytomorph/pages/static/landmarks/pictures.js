// An image as an overview, with finer tiles where it is seen closely. The centre of its first pixel is (0, 0).

import { getBitmap } from "../api.js";

const KEPT_PICTURES = 10;
const KEPT_TILES = 160;
const TILES_AT_ONCE = 3;

const pictures = new Map();
const tiles = new Map();
/** Who to tell when a tile has come. */
const waiting = new Set();
let nLoading = 0;

/** Keep the entries of a map that were used last. */
function touch(map, key, value, limit) {
  map.delete(key);
  map.set(key, value);
  if (map.size > limit) map.delete(map.keys().next().value);
  return value;
}

export function loadOverview(number) {
  const loading = pictures.get(number) ?? getBitmap(`images/${number}/overview`);
  loading.catch(() => pictures.delete(number));
  return touch(pictures, number, loading, KEPT_PICTURES);
}

export class Picture {
  /** `levels` lists the sizes of the image's halvings. */
  constructor(number, levels, overview, tileSide) {
    Object.assign(this, { number, levels, overview, tileSide, size: levels[0] });
  }

  /** Fill a context of `size` screen pixels. `onTile` is called when a finer tile has come. */
  draw(context, { size, centre, zoom }, onTile) {
    const origin = size.map((side, axis) => side / 2 - (centre[axis] + 0.5) * zoom);
    const extent = this.size.map((side) => side * zoom);
    context.imageSmoothingEnabled = zoom < 12;
    const level = Math.max(0, Math.floor(-Math.log2(zoom * devicePixelRatio) + 0.25));
    const isFiner = level < this.levels.length - 1;
    const parts = isFiner ? this.#visibleTiles(level, size, origin, extent, onTile) : [];
    if (!isFiner || parts.some(([bitmap]) => !bitmap)) context.drawImage(this.overview, ...origin, ...extent);
    for (const part of parts.filter(([bitmap]) => bitmap)) context.drawImage(...part);
  }

  #visibleTiles(level, size, origin, extent, onTile) {
    const sides = this.levels[level];
    const [columns, rows] = sides.map((side, axis) => {
      const step = (this.tileSide * extent[axis]) / side;
      // Edges on whole screen pixels leave no seams.
      const edge = (index) => Math.round(origin[axis] + Math.min(index * step, extent[axis]));
      return Array.from({ length: Math.ceil(side / this.tileSide) }, (_, index) => index)
        .map((index) => ({ index, start: edge(index), length: edge(index + 1) - edge(index) }))
        .filter(({ start, length }) => start < size[axis] && start + length > 0);
    });
    return rows.flatMap((row) =>
      columns.map((column) => {
        const bitmap = tile(`images/${this.number}/tiles/${level}/${column.index}/${row.index}`, onTile);
        return [bitmap, column.start, row.start, column.length, row.length];
      }),
    );
  }
}

/** Few load at once, so that a quick pan does not queue tiles that are out of sight by the time they come. */
function tile(path, onTile) {
  if (tiles.get(path)) return touch(tiles, path, tiles.get(path), KEPT_TILES);
  waiting.add(onTile);
  if (!tiles.has(path) && nLoading < TILES_AT_ONCE) {
    nLoading += 1;
    tiles.set(path, null);
    getBitmap(path)
      .then(
        (bitmap) => touch(tiles, path, bitmap, KEPT_TILES),
        () => null,
      )
      .then(() => {
        nLoading -= 1;
        for (const tell of waiting) tell();
        waiting.clear();
      });
  }
  return null;
}
