package journal

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"qalsh/events"
)

// An archive file is its magic, blocks, an index, and the index's length in 4
// bytes. Each block and the index is sealed under the log key, and bound to the
// log and to its place in it.
//
// Ciphertext does not compress, so a block holds its frames with their seals
// peeled off, and is compressed before it is sealed. Reading seals each frame
// again under its own nonce, which gives back the very bytes that were signed.
const (
	archiveMagic  = "qalsh archive 1\n"
	archiveDir    = "archive"
	archiveSuffix = ".frames"
	// blockBytes, before compression, is about what reading one frame has to unpack.
	blockBytes    = 128 << 10
	maxBlockBytes = blockBytes + 4*events.MaxFramePayload
	// An index entry is a block's first frame and its offset. One more entry closes the last block.
	indexEntryBytes = 16
)

var decompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlockBytes))
})

// archive is a file that holds a run of a log's frames.
type archive struct {
	path        string
	first, last uint64
}

func archiveAt(dir, log string, first, last uint64) archive {
	return archive{filepath.Join(dir, archiveDir, fmt.Sprintf("%s-%012d-%012d%s", log, first, last, archiveSuffix)), first, last}
}

// listArchives goes by names alone, so that a long log opens as fast as a short one.
func listArchives(dir, log string) (found []archive, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, archiveDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		var first, last uint64
		_, err := fmt.Sscanf(strings.TrimPrefix(entry.Name(), log), "-%d-%d", &first, &last)
		if a := archiveAt(dir, log, first, last); err == nil && 0 < first && first <= last && filepath.Base(a.path) == entry.Name() {
			found = append(found, a)
		}
	}
	slices.SortFunc(found, func(a, b archive) int { return cmp.Compare(a.first, b.first) })
	return found, nil
}

// bind names a block, or with first 0 the index, for the seal.
func (a archive) bind(k keys, first uint64) []byte {
	return fmt.Appendf(nil, "%s%s\x00%d\x00%d", archiveMagic, k.log, a.first, first)
}

// broken names the file, and the first frame that cannot be had from it.
func (a archive) broken(seq uint64, cause error) error {
	if errors.Is(cause, fs.ErrNotExist) {
		return damaged(seq, fmt.Errorf("the archive file %s is missing: put it back, or restore the device from a backup", a.path))
	}
	if failure := new(fs.PathError); errors.As(cause, &failure) {
		return fmt.Errorf("cannot read frame %d: %w", seq, cause)
	}
	return damaged(seq, fmt.Errorf("the archive file %s is damaged (%w): put a good copy in its place, or restore the device from a backup", a.path, cause))
}

// scan reads the frames from one number to another, a block at a time.
func (a archive) scan(k keys, from, to uint64) batches {
	return func(yield func([][]byte, error) bool) {
		file, err := os.Open(a.path)
		if err != nil {
			yield(nil, a.broken(from, err))
			return
		}
		defer file.Close()
		index, err := a.readIndex(k, file)
		for err == nil && from <= to {
			var frames [][]byte
			if frames, err = a.readBlock(k, file, index, from, to); err == nil && !yield(frames, nil) {
				return
			}
			from += uint64(len(frames))
		}
		if err != nil {
			yield(nil, a.broken(from, err))
		}
	}
}

type blockIndex []byte

func (x blockIndex) entries() int        { return len(x) / indexEntryBytes }
func (x blockIndex) first(i int) uint64  { return binary.BigEndian.Uint64(x[i*indexEntryBytes:]) }
func (x blockIndex) offset(i int) uint64 { return binary.BigEndian.Uint64(x[i*indexEntryBytes+8:]) }

func (a archive) readIndex(k keys, file *os.File) (blockIndex, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := uint64(info.Size())
	if magic, err := readRange(file, 0, uint64(len(archiveMagic))); err != nil || string(magic) != archiveMagic {
		return nil, cmp.Or(err, errors.New("it does not start as an archive of version 1 does"))
	}
	tail, err := readRange(file, size-lengthBytes, size)
	if err != nil {
		return nil, err
	}
	length := uint64(binary.BigEndian.Uint32(tail))
	if length > size-lengthBytes || length/indexEntryBytes > a.last-a.first+maxSealEntries {
		return nil, errors.New("it does not end with an index")
	}
	sealed, err := readRange(file, size-lengthBytes-length, size-lengthBytes)
	if err != nil {
		return nil, err
	}
	plain, err := k.sealer.Open(sealed, a.bind(k, 0))
	index := blockIndex(plain)
	if n := index.entries(); err != nil || n < 2 || index.first(0) != a.first || index.first(n-1) != a.last+1 || index.offset(n-1) != size-lengthBytes-length {
		return nil, errors.New("its index is not that of these frames")
	}
	return index, nil
}

// maxSealEntries is more than the closing entry and a seal add to an index, counted in entries.
const maxSealEntries = 8

// readBlock returns the frames, from and to, that share a block with the first of them.
func (a archive) readBlock(k keys, file *os.File, index blockIndex, from, to uint64) (frames [][]byte, err error) {
	i := sort.Search(index.entries(), func(i int) bool { return index.first(i) > from }) - 1
	if index.offset(i+1)-index.offset(i) > 2*maxBlockBytes {
		return nil, errors.New("a block is too long")
	}
	sealed, err := readRange(file, index.offset(i), index.offset(i+1))
	if err != nil {
		return nil, err
	}
	compressed, err := k.sealer.Open(sealed, a.bind(k, index.first(i)))
	if err != nil {
		return nil, fmt.Errorf("the block at byte %d fails its check", index.offset(i))
	}
	decoder, err := decompressor()
	if err != nil {
		return nil, err
	}
	block, err := decoder.DecodeAll(compressed, nil)
	if err != nil {
		return nil, err
	}
	for seq := index.first(i); seq < index.first(i+1) && seq <= to; seq++ {
		var frame peeled
		if block, err = frame.cut(block); err != nil {
			return nil, err
		}
		if seq >= from {
			stored, err := frame.reseal(k)
			if err != nil {
				return nil, err
			}
			frames = append(frames, stored)
		}
	}
	return frames, nil
}

func readRange(file *os.File, from, to uint64) ([]byte, error) {
	data := make([]byte, to-from)
	_, err := file.ReadAt(data, int64(from))
	if errors.Is(err, io.EOF) {
		err = errors.New("it is cut short")
	}
	return data, err
}
