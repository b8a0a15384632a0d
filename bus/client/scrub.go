package client

import (
	"reflect"

	"qalsh/events"
	"qalsh/events/text"
)

// scrub sanitises all the text in a reply that no receipt covers. It walks by
// reflection, so that a field which is added later cannot be missed.
func scrub(r *events.Reply) { scrubValue(reflect.ValueOf(r), false) }

// keepActions is set within a row, whose action is hashed, and within a parked
// request, whose approver must see what would really run.
func scrubValue(v reflect.Value, keepActions bool) {
	switch v.Kind() {
	case reflect.String:
		if !text.IsSanitised(v.String()) {
			v.SetString(text.SanitiseFile(v.String()))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			scrubValue(v.Elem(), keepActions)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for i := range v.Len() {
				scrubValue(v.Index(i), keepActions)
			}
		}
	case reflect.Struct:
		switch v.Type() {
		case reflect.TypeFor[events.Answer](), reflect.TypeFor[events.ExportLine]():
			return // verified instead
		case reflect.TypeFor[events.Row](), reflect.TypeFor[events.Waiting](), reflect.TypeFor[events.Change]():
			keepActions = true
		case reflect.TypeFor[events.Action](), reflect.TypeFor[events.Shell]():
			if keepActions {
				return
			}
		}
		for i := range v.NumField() {
			scrubValue(v.Field(i), keepActions)
		}
	default:
	}
}
