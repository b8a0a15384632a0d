package main

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"

	"qalsh/bus"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/projections"
)

// batchRequests are signed together, on one core.
const batchRequests = 256

// forge makes requests like one that really ran, each with its own id, salts and signatures.
type forge struct {
	agent, device *identity.Secret
	model         []events.Record
}

// growLog appends paid requests to the log of a device that is not being served,
// through its real journal and projections. They repeat the request modelID, and
// run nothing. It returns the ids of some, evenly spread.
func growLog(dir string, f forge, modelID string, requests, recordsPerFrame, samples int) (ids []string, err error) {
	ctx := context.Background()
	server, err := bus.Start(bus.Config{StoreDir: filepath.Join(dir, "store"), Device: f.device.SignKey()})
	if err != nil {
		return nil, err
	}
	defer server.Close()
	state, err := projections.Open(filepath.Join(dir, "cache"), identity.NewSealer(f.device.Derive("cache")), slog.Default())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, state.Close()) }()
	log, err := journal.Open(ctx, server, journal.Config{
		Name: "execlog", Writer: f.device, Sealer: identity.NewSealer(f.device.Derive("log")),
		After: state.Position(), Apply: state.Apply, Log: slog.Default(),
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	err = log.Replay(ctx, events.Position{}, false, func(commit *events.Commit) error {
		f.model = append(f.model, slices.DeleteFunc(commit.Records, func(r events.Record) bool { return r.Ref.ID != modelID })...)
		return nil
	})
	if err != nil {
		return nil, err
	}

	written, every := 0, max(1, requests/samples)*len(f.model)
	for batch := range f.batches(requests) {
		for records := range slices.Chunk(batch, recordsPerFrame) {
			if err := log.Append(records...).Wait(); err != nil {
				return nil, err
			}
		}
		for _, record := range batch {
			if written++; written%every == 0 {
				ids = append(ids, record.Ref.ID)
			}
		}
	}
	_, err = log.Archive(ctx) // so that no backlog of the building is measured
	return ids, err
}

// batches signs ahead on every core, while the journal waits for the disk.
func (f forge) batches(requests int) func(yield func([]events.Record) bool) {
	return func(yield func([]events.Record) bool) {
		var ahead []chan []events.Record
		for requests > 0 || len(ahead) > 0 {
			for ; requests > 0 && len(ahead) <= runtime.GOMAXPROCS(0); requests -= batchRequests {
				made, count := make(chan []events.Record, 1), min(requests, batchRequests)
				ahead = append(ahead, made)
				go func() {
					var batch []events.Record
					for range count {
						batch = append(batch, f.request()...)
					}
					made <- batch
				}()
			}
			if !yield(<-ahead[0]) {
				return
			}
			ahead = ahead[1:]
		}
	}
}

func (f forge) request() []events.Record {
	model := f.model[0].Events[0].Arrival.Request
	shift := events.Now() - f.model[0].Events[0].At
	header := model.Header.Body
	signed := events.NewRequest(f.agent, header.Device, events.NewID(), header.Time+shift, header.MaxCents, model.Action)
	request := &projections.Request{Ref: signed.Ref()}
	records := make([]events.Record, len(f.model))
	for i := range records {
		records[i] = events.Record{Ref: request.Ref, Events: slices.Clone(f.model[i].Events)}
		for j := range records[i].Events {
			e := &records[i].Events[j]
			e.At += shift
			switch {
			case e.Arrival != nil:
				e.Arrival = new(*e.Arrival)
				e.Arrival.Request = *signed
			case e.Leaf != nil:
				e.Leaf = &events.Leaf{Salt: identity.RandomKey()}
				request.Leaf = e.Leaf
				e.Leaf.Hash = request.Transcript().Hash()
			case e.Entry != nil:
				e.Entry = f.entry(*e.Entry, request, shift)
			}
			request.Apply(e)
		}
	}
	return records
}

func (f forge) entry(e events.Entry, request *projections.Request, shift events.Time) *events.Entry {
	e.At, e.Hold.ID = e.At+shift, request.Ref.ID
	if e.Voucher != nil {
		voucher := e.Voucher.Body
		voucher.ID, voucher.Deadline = request.Ref.ID, voucher.Deadline+shift
		e.Voucher, e.Expires = new(events.Sign(f.agent, voucher)), e.Expires+shift
	}
	if e.Claim != nil {
		e.Claim = new(events.Sign(f.device, events.Claim{Hold: e.Hold, Cents: e.Cents, Transcript: request.Leaf.Hash}))
	}
	return &e
}
