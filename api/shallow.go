package api

import (
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// Shallow copies a message and shares its fields, which is how an immutable
// value is changed. A slice must be replaced, never appended to in place.
func Shallow[T any](message *T) *T {
	clone, own := new(T), ownFieldsOf(reflect.TypeFor[T]())
	own.in(unsafe.Pointer(clone)).Set(own.in(unsafe.Pointer(message)))
	return clone
}

// ownFields is a message's exported fields, seen as one struct so that one move copies them.
// protobuf's own fields lie before and after them, and a concurrent Marshal writes to those.
type ownFields struct {
	offset uintptr
	fields reflect.Type
}

func (o *ownFields) in(message unsafe.Pointer) reflect.Value {
	return reflect.NewAt(o.fields, unsafe.Add(message, o.offset)).Elem()
}

var ownFieldsByType sync.Map

func ownFieldsOf(message reflect.Type) *ownFields {
	if own, ok := ownFieldsByType.Load(message); ok {
		return own.(*ownFields)
	}
	fields := slices.DeleteFunc(slices.Collect(message.Fields()), func(f reflect.StructField) bool { return !f.IsExported() })
	own := &ownFields{fields: reflect.StructOf(fields)}
	for i, field := range fields {
		if own.offset = fields[0].Offset; own.offset+own.fields.Field(i).Offset != field.Offset {
			panic("the exported fields of " + message.String() + " do not lie together")
		}
	}
	ownFieldsByType.Store(message, own)
	return own
}
