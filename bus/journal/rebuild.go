package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"runtime"

	"qalsh/events"
)

// Rebuild makes a new local store in dir that holds a log's frames, from its
// first, and returns the last. It checks their signatures, chain and seals, and
// writes them straight to archive files, with a sync for each file and not for
// each frame. It uses no NATS server, nor config's After and Apply. After an
// error, delete dir.
func Rebuild(ctx context.Context, dir string, config Config, frames iter.Seq2[[]byte, error]) (head events.Position, err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return head, err
	}
	var d *draft
	defer func() {
		if d != nil {
			d.discard()
		}
	}()
	finish := func() error {
		held, err := d.finish(ctx, runtime.GOMAXPROCS(0))
		if err == nil && held.after != head {
			err = damaged(head.Seq+1, errors.New("it does not carry the hash of the frame before it"))
		}
		d.discard()
		head, d = held.end, nil
		return err
	}
	for stored, err := range frames {
		if err == nil && d == nil {
			d, err = newDraft(dir, config.keys(), head.Seq+1)
		}
		if err == nil {
			err = d.add(stored)
		}
		if err == nil && d.taken >= cmp.Or(config.StreamBytes, DefaultStreamBytes) {
			err = finish()
		}
		if err != nil {
			return head, err
		}
	}
	if d != nil {
		if err := finish(); err != nil {
			return head, err
		}
	}
	mark, err := openMark(dir, config.Name)
	if err != nil {
		return head, err
	}
	defer mark.close()
	if err := mark.write(head); err != nil {
		return head, fmt.Errorf("cannot note how far the log has got: %w", err)
	}
	return head, nil
}
