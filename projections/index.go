package projections

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
)

var bucketName = []byte("index")

// index is an ordered map on disk, behind two layers in memory: what was put
// since the last save began, and what that save is writing. Its owner locks it.
type index struct {
	db     *bolt.DB
	path   string
	reads  atomic.Uint64
	recent map[string][]byte
	saving map[string][]byte
}

func openIndex(path string) (*index, error) {
	x := &index{path: path, recent: map[string][]byte{}}
	err := guard(path, func() (err error) {
		// The mapping starts large because growing it stops every reader.
		x.db, err = bolt.Open(path, 0o600, &bolt.Options{InitialMmapSize: 1 << 30, FreelistType: bolt.FreelistMapType})
		return err
	})
	if err != nil {
		return nil, err
	}
	return x, nil
}

func (x *index) put(key string, value []byte) { x.recent[key] = value }

// get returns nil for a key that was never put.
func (x *index) get(key string) (value []byte, err error) {
	for _, layer := range [...]map[string][]byte{x.recent, x.saving} {
		if value, ok := layer[key]; ok {
			return value, nil
		}
	}
	err = x.view(func(bucket *bolt.Bucket) { value = bytes.Clone(bucket.Get([]byte(key))) })
	return value, err
}

// last returns the values of the n greatest keys under a prefix that ends in
// a zero byte, in ascending order.
func (x *index) last(prefix string, n int) ([][]byte, error) {
	found := map[string][]byte{}
	err := x.view(func(bucket *bolt.Bucket) {
		cursor := bucket.Cursor()
		cursor.Seek([]byte(prefix[:len(prefix)-1] + "\x01"))
		for key, value := cursor.Prev(); len(found) < n && bytes.HasPrefix(key, []byte(prefix)); key, value = cursor.Prev() {
			found[string(key)] = bytes.Clone(value)
		}
	})
	for _, layer := range [...]map[string][]byte{x.saving, x.recent} {
		for key, value := range layer {
			if strings.HasPrefix(key, prefix) {
				found[key] = value
			}
		}
	}
	keys := slices.Sorted(maps.Keys(found))
	var values [][]byte
	for _, key := range keys[max(0, len(keys)-n):] {
		values = append(values, found[key])
	}
	return values, err
}

// first returns the least key under a prefix that is at least from, and its value, or "" and nil.
func (x *index) first(prefix, from string) (least string, value []byte, err error) {
	err = x.view(func(bucket *bolt.Bucket) {
		if key, stored := bucket.Cursor().Seek([]byte(from)); bytes.HasPrefix(key, []byte(prefix)) {
			least, value = string(key), bytes.Clone(stored)
		}
	})
	for _, layer := range [...]map[string][]byte{x.saving, x.recent} {
		for key, newer := range layer {
			if key >= from && strings.HasPrefix(key, prefix) && (least == "" || key <= least) {
				least, value = key, newer
			}
		}
	}
	return least, value, err
}

func (x *index) view(read func(*bolt.Bucket)) error {
	return guard(x.path, func() error {
		return x.db.View(func(tx *bolt.Tx) error {
			if bucket := tx.Bucket(bucketName); bucket != nil {
				read(bucket)
			}
			if x.reads.Add(1)%releaseEvery == 0 {
				release(tx)
			}
			return nil
		})
	})
}

// beginSave sets the recent entries aside for write, which needs no lock.
func (x *index) beginSave() { x.saving, x.recent = x.recent, map[string][]byte{} }

func (x *index) write() error {
	return guard(x.path, func() error { return x.db.Update(x.putSaving) })
}

func (x *index) putSaving(tx *bolt.Tx) error {
	bucket, err := tx.CreateBucketIfNotExists(bucketName)
	if err != nil {
		return err
	}
	bucket.FillPercent = 0.9 // keys mostly arrive in order
	for i, key := range slices.Sorted(maps.Keys(x.saving)) {
		if i%(4*releaseEvery) == 0 { // neighbours share pages
			release(tx)
		}
		if err := bucket.Put([]byte(key), x.saving[key]); err != nil {
			return err
		}
	}
	return nil
}

// endSave keeps the entries of a failed write for the next one.
func (x *index) endSave(written bool) {
	if !written {
		maps.Copy(x.saving, x.recent)
		x.recent = x.saving
	}
	x.saving = nil
}
