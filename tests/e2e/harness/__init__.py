"""What the end-to-end tests stand on: the command, stores, trees and a faulty gateway."""
