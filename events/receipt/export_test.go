package receipt

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// The fixture is from a real device. It must verify for as long as version 1 is read.
func TestTheExportFixtureVerifies(t *testing.T) {
	data, err := os.ReadFile("testdata/export-v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	if IsExport([]byte(`{"transcript":{"action":{"argv":["echo","export_version"]}`)) {
		t.Error("a receipt is taken for an export")
	}
	reordered := bytes.Replace(bytes.Replace(data, []byte(`"export_version":1,`), nil, 1), []byte("}"), []byte(`, "export_version" : 1}`), 1)
	for _, file := range [][]byte{data, reordered, bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n")), append([]byte("\uFEFF"), data...)} {
		found, err := VerifyExport(bytes.NewReader(file))
		if err != nil || !IsExport(file[:ExportHeadBytes]) {
			t.Fatal(err)
		}
		if e := found[0]; e.Device != "box" || e.Requests != 1 || e.Outside != 2 || e.First != 1 || e.End != 4 || e.TreeSize != 7 || !e.Closed || len(e.Anchors) != 1 {
			t.Errorf("got %+v", e)
		}
	}
}

func TestSpansJoinIntoTheTree(t *testing.T) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for size := int64(1); size <= 40; size++ {
		newest := events.Hash{byte(size - 1)}
		stored = append(stored, must(tlog.StoredHashes(size-1, newest[:], reader))...)
		for cut := range size {
			whole, rest := Span{}, Span{End: cut}
			for i := range size {
				if i < cut {
					whole.AddLeaf(events.Hash{byte(i)})
				} else {
					rest.AddLeaf(events.Hash{byte(i)})
				}
			}
			for _, subtree := range rest.Subtrees {
				if err := whole.add(subtree); err != nil {
					t.Fatal(err)
				}
			}
			if want := (events.Tree{Size: size, Root: events.Hash(must(tlog.TreeHash(size, reader)))}); whole.head() != want {
				t.Fatalf("cut at %d of %d: got %v", cut, size, whole.head())
			}
		}
	}
	for _, size := range []int64{-2, 0, 3, 4, 1 << 62} {
		if (&Span{End: 2}).add(events.Tree{Size: size}) == nil {
			t.Errorf("a subtree of %d starts at 2", size)
		}
	}
}
