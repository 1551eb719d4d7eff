"""The compiled code of monotonic trees and their layouts."""
