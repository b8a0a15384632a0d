package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// plan is how one type is encoded. It gives the bytes that the library's own
// struct encoder would with empty fields omitted, several times faster: that
// one boxes every field, and walks a nested struct once for each level above it.
// Its encoder writes to a buffer, so no write can fail.
type plan struct {
	empty func(reflect.Value) bool
	write func(*msgpack.Encoder, reflect.Value)
}

var (
	plans    sync.Map // reflect.Type to *plan, once complete
	planning sync.Mutex
)

func planFor(t reflect.Type) *plan {
	if known, ok := plans.Load(t); ok {
		return known.(*plan)
	}
	planning.Lock()
	defer planning.Unlock()
	made := planner{}
	p := made.plan(t)
	for t, complete := range made {
		plans.Store(t, complete)
	}
	return p
}

// planner holds the plans under way, so that a type may contain itself.
type planner map[reflect.Type]*plan

func (made planner) plan(t reflect.Type) *plan {
	if known, ok := plans.Load(t); ok {
		return known.(*plan)
	}
	if made[t] != nil {
		return made[t]
	}
	p := &plan{empty: reflect.Value.IsZero}
	made[t] = p
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		p.write = func(e *msgpack.Encoder, v reflect.Value) { _ = e.EncodeBool(v.Bool()) }
	case kind == reflect.String:
		p.write = func(e *msgpack.Encoder, v reflect.Value) { _ = e.EncodeString(v.String()) }
	case kind >= reflect.Int && kind <= reflect.Int64:
		p.write = func(e *msgpack.Encoder, v reflect.Value) { _ = e.EncodeInt(v.Int()) }
	case kind >= reflect.Uint && kind <= reflect.Uint64:
		p.write = func(e *msgpack.Encoder, v reflect.Value) { _ = e.EncodeUint(v.Uint()) }
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		p.empty, p.write = hasNoItems, writeBytes
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		p.write = writeBytes
	case kind == reflect.Slice:
		p.empty, p.write = hasNoItems, writeItems(made.plan(t.Elem()))
	case kind == reflect.Pointer:
		p.write = writeTarget(t.Elem())
	case kind == reflect.Struct:
		fields := made.fields(t, nil)
		p.empty, p.write = fields.empty, fields.write
	default:
		panic(fmt.Sprintf("codec: %s has no stable encoding", t))
	}
	return p
}

func hasNoItems(v reflect.Value) bool { return v.Len() == 0 }

func writeBytes(e *msgpack.Encoder, v reflect.Value) { _ = e.EncodeBytes(v.Bytes()) }

func writeItems(item *plan) func(*msgpack.Encoder, reflect.Value) {
	return func(e *msgpack.Encoder, v reflect.Value) {
		if v.IsNil() {
			_ = e.EncodeNil()
			return
		}
		_ = e.EncodeArrayLen(v.Len())
		for i := range v.Len() {
			item.write(e, v.Index(i))
		}
	}
}

// writeTarget plans on first use: a message has many pointers, and a short-lived process sets few of them.
func writeTarget(t reflect.Type) func(*msgpack.Encoder, reflect.Value) {
	target := sync.OnceValue(func() *plan { return planFor(t) })
	return func(e *msgpack.Encoder, v reflect.Value) {
		if v.IsNil() {
			_ = e.EncodeNil()
			return
		}
		target().write(e, v.Elem())
	}
}

type field struct {
	*plan
	name  string
	index []int
}

type fields []field

// fields lists a struct's fields in order, with those of an embedded struct in its place.
func (made planner) fields(t reflect.Type, within []int) fields {
	var list fields
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		index := slices.Concat(within, f.Index)
		switch {
		case name == "-":
		case f.Anonymous && f.Type.Kind() == reflect.Struct:
			list = append(list, made.fields(f.Type, index)...)
		case f.IsExported():
			if name == "" {
				name = f.Name
			}
			list = append(list, field{plan: made.plan(f.Type), name: name, index: index})
		}
	}
	return list
}

func (list fields) empty(v reflect.Value) bool {
	return !slices.ContainsFunc(list, func(f field) bool { return !f.empty(v.FieldByIndex(f.index)) })
}

func (list fields) write(e *msgpack.Encoder, v reflect.Value) {
	var room [32]int
	set := room[:0]
	for i := range list {
		if !list[i].empty(v.FieldByIndex(list[i].index)) {
			set = append(set, i)
		}
	}
	_ = e.EncodeMapLen(len(set))
	for _, i := range set {
		_ = e.EncodeString(list[i].name)
		list[i].write(e, v.FieldByIndex(list[i].index))
	}
}
