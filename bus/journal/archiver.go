package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"qalsh/events"
)

// DefaultStreamBytes is how large a stream grows before the log goes on in the
// next. It bounds what JetStream checks after a crash, and what it caches:
// a stream stays within one of its 8 MiB blocks, each of which it holds whole in memory.
const DefaultStreamBytes = 6 << 20

// archiver moves full streams to files, one at a time, beside the writer.
type archiver struct {
	turn    sync.Mutex
	life    context.Context
	stop    context.CancelFunc
	due     chan struct{}
	stopped chan struct{}
}

func (j *Journal) startArchiver(ctx context.Context) {
	a := &j.archiver
	a.life, a.stop = context.WithCancel(context.WithoutCancel(ctx))
	a.due, a.stopped = make(chan struct{}, 1), make(chan struct{})
	if len(j.shelf.streams) > 1 {
		a.due <- struct{}{}
	}
	go func() {
		defer close(a.stopped)
		for {
			select {
			case <-a.life.Done():
				return
			case <-a.due:
			}
			if err := j.archiveOld(a.life); err != nil && a.life.Err() == nil {
				j.config.Log.Warn("old frames stay in their stream for now", "error", err)
			}
		}
	}()
}

func (a *archiver) close() {
	a.stop()
	<-a.stopped
	a.turn.Lock() // an operator's call ends too
	defer a.turn.Unlock()
}

// rollIfFull is called by the writer between commits.
func (j *Journal) rollIfFull() {
	s := j.shelf
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.link.remote || s.liveBytes < cmp.Or(j.config.StreamBytes, DefaultStreamBytes) {
		return
	}
	if err := s.roll(context.Background()); err != nil {
		j.config.Log.Warn("the log goes on in a stream that is full", "error", err)
		s.liveBytes = 0 // or every commit would wait for another try
		return
	}
	select {
	case j.archiver.due <- struct{}{}:
	default:
	}
}

// roll starts the next stream. The caller holds writing.
func (s *shelf) roll(ctx context.Context) error {
	if s.last < s.live.first {
		return nil
	}
	next, err := s.link.openStream(ctx, s.keys.log, s.last+1)
	if err != nil {
		return fmt.Errorf("cannot start the log's next stream: %w", err)
	}
	return s.chain(ctx, next)
}

// Archive moves every frame so far to a compressed file, and describes all the log's files.
func (j *Journal) Archive(ctx context.Context) (*events.Archive, error) {
	s := j.shelf
	if s.link.remote {
		return nil, errors.New("a log on a cluster stays in its stream, since a file would be on one node alone")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(j.archiver.life, cancel)()
	s.writing.Lock()
	err := j.writable()
	if err == nil {
		err = s.roll(ctx)
	}
	s.writing.Unlock()
	if err == nil {
		err = j.archiveOld(ctx)
	}
	if err != nil {
		return nil, err
	}
	return s.describe()
}

// writable fails while the last frame is in doubt, so that no stream starts after it.
func (j *Journal) writable() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return cmp.Or(j.refusal(), j.doubt)
}

// describe names the first file that is missing, if one is.
func (s *shelf) describe() (*events.Archive, error) {
	report := &events.Archive{}
	for {
		at := s.locate(report.Frames + 1)
		if at.stream != nil {
			at.stream.readers.Done()
			return report, nil
		}
		info, err := os.Stat(at.archive.path)
		if err != nil {
			return nil, at.archive.broken(report.Frames+1, err)
		}
		report.Folder, report.Frames = filepath.Dir(at.archive.path), at.last
		report.Files, report.Bytes = report.Files+1, report.Bytes+info.Size()
	}
}

func (j *Journal) archiveOld(ctx context.Context) error {
	j.archiver.turn.Lock()
	defer j.archiver.turn.Unlock()
	j.shelf.mu.Lock()
	streams := slices.Clone(j.shelf.streams)
	j.shelf.mu.Unlock()
	var failures []error
	for _, old := range streams[:len(streams)-1] {
		if err := j.shelf.retire(ctx, old); err != nil {
			failures = append(failures, fmt.Errorf("cannot archive the stream %s: %w", old.name, err))
		}
	}
	return errors.Join(failures...)
}

// retire drops a stream once a verified file holds all of it. A crash at any
// step leaves the stream, the file or both, and the next start goes on from there.
func (s *shelf) retire(ctx context.Context, old *stream) error {
	file, err := s.export(ctx, old)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == old })
	if i, there := slices.BinarySearchFunc(s.archives, file.first, func(a archive, first uint64) int { return cmp.Compare(a.first, first) }); !there {
		s.archives = slices.Insert(s.archives, i, file)
	}
	s.mu.Unlock()
	old.readers.Wait()
	return old.drop(ctx)
}

// export returns a verified file that holds a stream's frames.
func (s *shelf) export(ctx context.Context, old *stream) (archive, error) {
	file := archiveAt(s.dir, s.keys.log, old.first, old.end)
	if _, err := file.verify(ctx, s.keys, 1); err == nil {
		return file, file.syncName() // a crash came between the file and the drop
	}
	if err := ctx.Err(); err != nil {
		return file, err
	}
	state, err := old.state(ctx)
	if err != nil {
		return file, err
	}
	if err := checkRoom(s.dir, state.Bytes+DiskReserveBytes/2); err != nil {
		return file, err
	}
	d, err := newDraft(s.dir, s.keys, old.first)
	if err != nil {
		return file, err
	}
	defer d.discard()
	source := cursor{stream: old}
	defer source.close()
	for d.last < old.end {
		frames, err := source.fetch(ctx, d.last+1, int(min(old.end-d.last, batchFrames)))
		for i := 0; i < len(frames) && err == nil; i++ {
			err = d.add(frames[i])
		}
		if err != nil {
			return file, err
		}
	}
	_, err = d.finish(ctx, 1) // one core, since calls are being served
	return file, err
}
